from .api import Result as Result
from .api import dither as dither
from .api import plants as plants
from .api import run as run
from .api import seek as seek
from .report.folders import write_report as write_report
