"""Trained models, which decide what to do next in a case. NumPy only."""

from cwcf_jax.models.cascade import CascadeModel, PanelModel
from cwcf_jax.models.frontier.model import FrontierModel
from cwcf_jax.models.guess import GuessModel
from cwcf_jax.models.joint import JointModel
from cwcf_jax.models.masked import AACOModel, DIMEModel, GDFSModel
from cwcf_jax.models.plan import PlanModel
from cwcf_jax.models.protocol import ProtocolModel
from cwcf_jax.models.q import QModel
from cwcf_jax.models.trees import TreeModel
from cwcf_jax.models.utility import UtilityModel

BUILT_IN = (
    AACOModel,
    DIMEModel,
    GDFSModel,
    CascadeModel,
    FrontierModel,
    GuessModel,
    JointModel,
    PanelModel,
    PlanModel,
    ProtocolModel,
    QModel,
    TreeModel,
    UtilityModel,
)
