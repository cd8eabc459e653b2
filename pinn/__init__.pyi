from .deep.forward import fit_response as fit_response
from .deep.network import DeepNetwork as DeepNetwork
from .files import load_network as load_network
from .methods import load_method as load_method
from .methods import method_names as method_names
