"""The parameter map of Elhabian et al.: raters' masks in, a probability map and a consensus out."""

from .criterion import assign_folds as assign_folds
from .cross_validation import Curve as Curve
from .cross_validation import minimise as minimise
from .estimation import estimate as estimate
from .estimation import estimate_labels as estimate_labels
from .estimation import fit_labels as fit_labels
from .estimation import fit_masks as fit_masks
from .estimation import leave_one_out as leave_one_out
from .fit import OUTSIDE as OUTSIDE
from .fit import Fit as Fit
from .fit import LabelFit as LabelFit
from .fit import finite as finite
from .fit import score_field as score_field
from .model import Model as Model
from .objects import Object as Object
from .objects import find_objects as find_objects
from .objects import match_objects as match_objects
from .objects import whole as whole
from .partition import partition as partition
from .presence import Presence as Presence
from .votes import count_votes as count_votes
from .working_box import islands as islands
from .working_box import working_box as working_box
