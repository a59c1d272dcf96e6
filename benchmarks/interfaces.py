"""Seconds for every public feature, through each interface, on a small and a large input."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import arviz as az
import matplotlib
from size import exact_fit
from speed import timed

import pymc_cvt as cvt

SIZES = (10, 2000)


def process(*arguments):
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


def features(parameters, folder):
    trace, model = exact_fit(1000, parameters, 0)
    result, x = cvt.cvt_check(trace, model), trace["posterior"]["x"].values
    trace.to_netcdf(folder / "trace.nc", engine="h5netcdf")
    (folder / "model.py").write_text(
        f"import sys; sys.path.append({str(Path(__file__).parent.resolve())!r})\n"
        f"from size import exact_fit\nmodel = exact_fit(1, {parameters}, 0)[1]\n"
    )
    command = ["-c", "import sys, pymc_cvt.cli as c; sys.exit(c.main() == 2)"]
    return {
        "import pymc_cvt": lambda: process("-c", "import pymc_cvt"),
        "import pymc (for comparison)": lambda: process("-c", "import pymc"),
        "pymc-cvt --help": lambda: process(*command, "--help"),
        "pymc-cvt check": lambda: process(
            *command, "check", folder / "model.py", folder / "trace.nc"
        ),
        "cvt_check": lambda: cvt.cvt_check(trace, model),
        "check_draws": lambda: cvt.check_draws(x, -x),
        "check_model": lambda: cvt.check_model(model),
        "text and HTML report": lambda: (str(result), result._repr_html_()),
        "az.summary (for comparison)": lambda: az.summary(trace),
        "summary of a result": lambda: cvt.summary(trace, result),
        "plot_cvt, saved": lambda: cvt.plot_cvt(result).savefig(folder / "plot.png"),
        "sensitivity": lambda: cvt.sensitivity(trace, model),
        "cvt_identity": lambda: cvt.cvt_identity(trace, model, model["x"], model["x"]),
        "temperature": lambda: cvt.temperature(trace, model),
        "ksd": lambda: cvt.ksd(trace, model),
        "stein_thin": lambda: cvt.stein_thin(trace, model),
        "control_variates": lambda: cvt.control_variates(trace, model),
    }


def main() -> None:
    warnings.simplefilter("ignore")
    matplotlib.use("agg")
    seconds = {}
    for parameters in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for name, call in features(parameters, Path(folder)).items():
                seconds.setdefault(name, []).append(timed(call)[1])
    print(f"{'4 × 1,000 draws; parameters:':32}", *(f"{size:8,}" for size in SIZES))
    for name, times in seconds.items():
        print(f"{name:32}", *(f"{time:8.2f}" for time in times))


if __name__ == "__main__":
    main()
