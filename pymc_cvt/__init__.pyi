from .checks.draws import check_draws as check_draws
from .checks.posterior import cvt_check as cvt_check
from .report.result import CVTResult as CVTResult
from .report.result import Finding as Finding
