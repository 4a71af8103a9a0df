"""Fit the simulator's pace noise to real runs, and rewrite its table: python -m benchmarks.fit_noise FOLDER.

The folder holds a .csv.gz file for each run, with a row for each line of its log.
"""

import argparse
import csv
import gzip
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize, signal, stats

from fabriclens.simulator.noise import FITTED_TABLE, NoiseModel

# A spike is this far above the median of its neighbours, both in deviations and in size.
NEIGHBOUR_STEPS, SPIKE_DEVIATIONS, LEAST_SPIKE = 51, 4, 0.02
# A chore or a sawtooth is fitted if it explains this share of the spikes' or the rest's variance.
PERIODIC_SHARE = 0.3
LONGEST_LAG_STEPS = 500
WARM_UP_ROWS = 3


def read_runs(folder: Path, column: str) -> dict[str, np.ndarray]:
    runs = {}
    for path in sorted(folder.glob("*.csv.gz")):
        name = path.name.removesuffix(".csv.gz")
        with gzip.open(path, "rt", encoding="utf-8") as file:
            rows = csv.DictReader(file)
            if column not in (rows.fieldnames or ()):
                raise SystemExit(
                    f"{path} has no column {column}; name one of {rows.fieldnames} with --column"
                )
            runs[name] = np.array([float(row[column]) for row in rows])[WARM_UP_ROWS:]
        if len(runs[name]) < 2 * NEIGHBOUR_STEPS or not (runs[name] > 0).all():
            raise SystemExit(f"{path} needs at least {2 * NEIGHBOUR_STEPS} step times, all above zero")
    if not runs:
        raise SystemExit(f"{folder} holds no .csv.gz file")
    return runs


def _autocovariance(values):
    centred = values - values.mean()
    lags = min(LONGEST_LAG_STEPS, len(values) // 4)
    return signal.correlate(centred, centred)[len(values) - 1 :][: lags + 1] / len(values)


def _split(logs):
    """Into each step's spike, 0 for most, and the rest."""
    level = ndimage.median_filter(logs, NEIGHBOUR_STEPS)
    deviation = stats.median_abs_deviation(logs - level, scale="normal")
    spikes = np.where(logs - level > max(SPIKE_DEVIATIONS * deviation, LEAST_SPIKE), logs - level, 0)
    return spikes, logs - spikes


def summary(seconds) -> dict[str, float]:
    """What a model should share with its run."""
    logs = np.log(seconds / np.median(seconds))
    rest = _split(logs)[1]
    covariance = _autocovariance(rest)
    return {
        "spread": rest.std(),
        "tail_99_5": np.quantile(logs, 0.995),
        "mean_excess": np.exp(logs).mean() - 1,
        "autocorrelation_1": covariance[1] / covariance[0],
        "autocorrelation_20": covariance[20] / covariance[0],
    }


def _fit_chore(spikes):
    """Its parameters, and the spikes that remain."""
    covariance = _autocovariance(spikes)
    peaks, _ = signal.find_peaks(covariance, prominence=PERIODIC_SHARE * covariance[0])
    if not len(peaks):
        return {}, spikes
    every, steps = peaks[0], np.arange(len(spikes))
    phase = np.bincount(steps % every, spikes).argmax()
    due = steps % every == phase
    if not (size := np.median(spikes[due])):
        return {}, spikes
    return {"chore": size, "chore_every_steps": every}, np.where(due, 0, spikes)


def _fit_spikes(spikes):
    runs, count = ndimage.label(spikes)
    if not count:
        return {}
    sizes = np.log(spikes[runs > 0])
    return {
        "spike_rate": count / len(spikes),
        "spike_median": np.exp(sizes.mean()),
        "spike_spread": sizes.std(),
        "spike_steps": len(sizes) / count,
        "spike_most": np.exp(np.quantile(sizes, 0.95)),
    }


def _fit_sawtooth(rest):
    """Its parameters, and what remains. A cycle must come round ten times, or it may be wander."""
    frequencies, power = signal.periodogram(rest, nfft=16 * len(rest), scaling="spectrum")
    peak = np.where(frequencies >= 10 / len(rest), power, 0).argmax()
    if power[peak] < PERIODIC_SHARE * rest.var():
        return {}, rest
    turns = np.arange(len(rest)) * frequencies[peak]
    ramps = ((turns + phase) % 1 - 0.5 for phase in np.arange(0, 1, 0.02))
    ramp = max(ramps, key=lambda ramp: ramp @ (rest - rest.mean()))
    height = stats.linregress(ramp, rest).slope
    return {"sawtooth": height, "sawtooth_steps": 1 / frequencies[peak]}, rest - height * ramp


def _fit_wander(rest):
    covariance = _autocovariance(rest)
    (share, memory), _ = optimize.curve_fit(
        lambda lag, share, memory: share * np.exp(-lag / memory),
        np.arange(1, len(covariance)),
        covariance[1:] / covariance[0],
        p0=(0.5, 10),
        bounds=((0, 1), (1, len(rest))),
    )
    return {
        "white": rest.std() * (1 - share) ** 0.5,
        "wander": rest.std() * share**0.5,
        "memory_steps": memory,
    }


def fit(name, seconds) -> NoiseModel:
    spikes, rest = _split(np.log(seconds / np.median(seconds)))
    chore, spikes = _fit_chore(spikes)
    sawtooth, rest = _fit_sawtooth(rest)
    return NoiseModel(name, **chore, **_fit_spikes(spikes), **sawtooth, **_fit_wander(rest))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--column", default="seconds", help="the one with a step's time")
    options = parser.parse_args()
    with FITTED_TABLE.open(encoding="utf-8") as table:
        rows = {row["name"]: row for row in csv.DictReader(table)}
    # Other runs keep their rows, and a refitted one its credit.
    for name, seconds in read_runs(options.folder, options.column).items():
        values = asdict(fit(name, seconds)) | summary(seconds)
        rows[name] = {key: value if key == "name" else f"{value:.4g}" for key, value in values.items()} | {
            "steps": len(seconds),
            "credit": rows.get(name, {}).get("credit", ""),
        }
    with FITTED_TABLE.open("w", encoding="utf-8") as table:
        writer = csv.DictWriter(table, list(rows[name]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())


if __name__ == "__main__":
    main()
