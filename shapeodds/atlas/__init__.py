"""Multi-atlas segmentation, and how its error falls with the number of atlases (Awate, Zhu and Whitaker, 2012).

database (pairs and checks) -> atlases (aligned) -> template (finds them in a scan) -> segmenter (fusion)
analysis (each atlas in turn as the target) -> accuracy (Dice) and curve (the k-nearest error) -> forecast -> report
"""

from typing import TYPE_CHECKING

from .. import lazy
from .options import Cached as Cached
from .options import CurveOptions as CurveOptions
from .options import Options as Options
from .options import Parallel as Parallel

if TYPE_CHECKING:
    from .accuracy import DiceForecast as DiceForecast
    from .analysis import analyse as analyse
    from .curve import ErrorCurve as ErrorCurve
    from .curve import error_curve as error_curve
    from .database import Pilot as Pilot
    from .database import pair as pair
    from .forecast import Needed as Needed
    from .forecast import Parameter as Parameter
    from .report import dice_forecasts as dice_forecasts
    from .report import forecasts as forecasts
    from .report import retarget as retarget
    from .segmenter import Segmenter as Segmenter
    from .segmenter import segment as segment
    from .store import Store as Store

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
