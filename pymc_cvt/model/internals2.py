from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
def is_custom(op): return isinstance(op, CustomDistRV | CustomSymbolicDistRV)
def registered_logp(op): return _logprob.dispatch(type(op))
def default_transform(rv): return _default_transform(rv.owner.op, rv)
from pymc.logprob.abstract import MeasurableOp
