from .api import Result as Result
from .api import dither as dither
from .api import run as run
from .api import seek as seek
from .catalogue import parameters as parameters
from .catalogue import plants as plants
from .report.folders import write_report as write_report
