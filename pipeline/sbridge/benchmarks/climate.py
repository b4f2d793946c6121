"""Bias correction of a climate model's daily heat and rain at Vancouver, beside its usual tools.

The folder has vancouver_model.csv.gz (CanESM2) and vancouver_observed.csv.gz (AHCCD), with the
columns date, year, tasmax and pr, from `data/sdba/` of github.com/Ouranosinc/xclim-testdata.
Even years train, odd years test, and the future is 2071-2100. The units are the files' own.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.stats import ks_2samp, spearmanr

from sbridge.benchmarks.accuracy import Options, Row
from sbridge.metrics import energy_distance
from sbridge.model.bridge import Bridge
from sbridge.verbs.fit import fit

Correction = Callable[[np.ndarray], np.ndarray]
COLUMNS = ("tasmax", "pr")
FUTURE, WARMING, DAY, KELVIN = 2071, 4.0, 86400, 273.15


def climate(options: Options) -> Iterator[Row]:
    (years, model), (seen, observed) = (_read(options, name) for name in ("model", "observed"))
    past, future = years < FUTURE, model[years >= FUTURE]
    train = model[past & (years % 2 == 0)], observed[seen % 2 == 0]
    test, real = model[past & (years % 2 == 1)], observed[seen % 2 == 1]
    scores = partial(_scores, test=test, future=future, real=real, trained=train[1])
    yield {"method": "observed, even years", **_fidelity(train[1], real, train[1])}
    yield {"method": "model", **scores(_in_station_units)}
    yield {"method": "quantile mapping", **scores(partial(_quantile_mapped, *train))}
    if find_spec("xsdba"):
        yield {"method": "MBCn", **scores(partial(_mbcn, *train))}
    for seed in options.seeds:
        began = time.process_time()
        bridge = fit(*map(_table, train), seed=seed, **options.fit)
        cost = {"seed": seed, "sigma": bridge.sigma, "cpu_seconds": time.process_time() - began}
        for name, ode in (("bridge", False), ("bridge, ode", True)):
            yield {"method": name, **scores(partial(_bridged, bridge, ode)), **cost}


def _read(options: Options, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The year and the values of each complete day."""
    path = options.path("the folder of the Vancouver files") / f"vancouver_{name}.csv.gz"
    table = pyarrow.csv.read_csv(path).select(["year", *COLUMNS]).drop_null()
    return table["year"].to_numpy(), _values(table)


def _values(table: pa.Table) -> np.ndarray:
    return np.column_stack([table[name].to_numpy() for name in COLUMNS])


def _table(x: np.ndarray) -> pa.Table:
    return pa.table(dict(zip(COLUMNS, x.T, strict=True)))


def _bridged(bridge: Bridge, ode: bool, x: np.ndarray) -> np.ndarray:
    return _values(bridge.translate(_table(x), ode=ode))


def _in_station_units(x: np.ndarray) -> np.ndarray:
    return (x - [KELVIN, 0]) * [1, DAY]


def _quantile_mapped(model: np.ndarray, observed: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Empirical, column by column. Past the model's range, the correction at its edge holds."""
    model, x, levels = _in_station_units(model), _in_station_units(x), np.linspace(0, 1, 1001)
    mapped = []
    for ours, theirs, values in zip(model.T, observed.T, x.T, strict=True):
        inside = np.interp(values, np.quantile(ours, levels), np.quantile(theirs, levels))
        mapped.append(inside + values - values.clip(ours.min(), ours.max()))
    return np.column_stack(mapped)


def _mbcn(model: np.ndarray, observed: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Cannon's (2018) method as xsdba has it, with rain corrected by ratios above a trace."""
    import xarray as xr
    import xsdba

    def stacked(values: np.ndarray) -> xr.DataArray:
        days = xr.date_range("2001-01-01", periods=len(values), calendar="noleap", use_cftime=True)
        named = zip(COLUMNS, values.T, ("degC", "mm/d"), strict=True)
        arrays = {name: ("time", v, {"units": units}) for name, v, units in named}
        return xsdba.stack_variables(xr.Dataset(arrays, {"time": days}))

    # It takes three series of one length, so shorter ones are repeated from their start.
    n = max(map(len, (model, observed, x)))
    ref, hist, sim = (
        stacked(np.resize(values, (n, len(COLUMNS))))
        for values in (observed, _in_station_units(model), _in_station_units(x))
    )
    np.random.seed(0)  # xsdba draws from the global stream
    trained = xsdba.MBCn.train(ref, hist, base_kws={"nquantiles": 50, "group": "time"}, n_iter=20)
    rain = {"kind": "*", "jitter_under_thresh_value": "0.01 mm/d", "adapt_freq_thresh": "0.1 mm/d"}
    adjusted = trained.adjust(sim, ref, hist, base_kws_vars={"pr": rain})
    out = np.column_stack([adjusted.sel(multivar=name).values for name in COLUMNS])[: len(x)]
    out[out[:, 1] < 0.1, 1] = 0
    return out


def _fidelity(y: np.ndarray, real: np.ndarray, trained: np.ndarray) -> Row:
    """How like the real days these are. Distances are in the station's standard deviations."""
    unit = trained.std(0)
    return {
        "negative_rain_%": 100 * float(np.mean(y[:, 1] < 0)),
        "dry_days_%": 100 * float(np.mean(y[:, 1] == 0)),
        "ks_rain": float(ks_2samp(y[:, 1].round(2), real[:, 1]).statistic),
        "lag_1_heat": float(np.corrcoef(y[1:, 0], y[:-1, 0])[0, 1]),
        "heat_with_rain": float(spearmanr(y[:, 0], y[:, 1])[0]),
        "energy_x1000": 1000 * energy_distance(y / unit, real / unit),
    }


def _scores(
    correct: Correction, test: np.ndarray, future: np.ndarray, real: np.ndarray, trained: np.ndarray
) -> Row:
    y, warmer, later = map(correct, (test, test + np.array([WARMING, 0]), future))
    return _fidelity(y, real, trained) | {
        "rain_with_input": float(spearmanr(y[:, 1], test[:, 1])[0]),
        "4_K_becomes": float(np.mean(warmer[:, 0] - y[:, 0])),
        "warming_99th": float(np.quantile(later[:, 0], 0.99) - np.quantile(y[:, 0], 0.99)),
        "rain_change_%": 100 * float(later[:, 1].mean() / y[:, 1].mean() - 1),
    }
