from .response import inverse_matrix as inverse_matrix
from .rest import at_rest as at_rest
from .scheme import Windowed as Windowed
