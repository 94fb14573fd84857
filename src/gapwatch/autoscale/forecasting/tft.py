"""The Temporal Fusion Transformer (Lim, Arik, Loeff and Pfister), from pytorch-forecasting.

It reads the day in stretches (axis T) that widen into the past, and then one step for each horizon.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter

import msgspec
import numpy as np
import torch
from pytorch_forecasting import QuantileLoss, TemporalFusionTransformer

from gapwatch.arrays import Floats, Ints
from gapwatch.autoscale.forecasting.inputs import Inputs
from gapwatch.autoscale.forecasting.outputs import HORIZON_Q, HORIZONS, LEVEL_Q
from gapwatch.autoscale.series import DAY, Series
from gapwatch.autoscale.threads import one_thread
from gapwatch.progress import progress_bar

STEPS, BATCH = 400, 128
_EDGES = np.array([DAY, 960, 600, 360, 240, 180, 120, 90, 60, 45, 30, 22, 16, 12, 9, 6, 4, 3, 2, 1, 0])
_PAST = len(_EDGES) - 1
_LAST_T = np.concatenate([-_EDGES[1:], HORIZONS])  # each step's last minute, from now
_LENGTH_T = np.concatenate([-np.diff(_EDGES), [7] * len(HORIZONS)])
_LEVELS, _PLACE_Q = np.unique(LEVEL_Q, return_inverse=True)
_OBSERVED, _KNOWN, _STATIC = ["level"], ["offset", "yesterday", "event"], ["unit", "sine", "cosine"]


@dataclass(frozen=True)
class Transformer:
    domains: list[str]
    network: torch.nn.Module

    def change_NQ(self, domain: str, inputs: Inputs) -> Floats:
        x_NTF, unit_N1 = _encode(inputs)
        number = self.domains.index(domain) + 1 if domain in self.domains else 0
        with torch.no_grad(), one_thread():
            parts = [_forward(self.network, x, torch.full((len(x),), number)) for x in x_NTF.split(1024)]
        return np.asarray(torch.cat(parts).numpy()[:, HORIZON_Q, _PLACE_Q] * unit_N1)

    def dump(self) -> bytes:
        weights = torch.nn.utils.parameters_to_vector(self.network.parameters()).detach().numpy()
        return msgspec.msgpack.encode((self.domains, weights.astype("<f4").tobytes()))


def load(data: bytes) -> Transformer:
    domains, stored = msgspec.msgpack.decode(data, type=tuple[list[str], bytes])
    with torch.random.fork_rng([]):
        network = _network(len(domains))
    weights = torch.tensor(np.frombuffer(stored, "<f4"))
    if len(weights) != sum(part.numel() for part in network.parameters()):
        raise msgspec.DecodeError("its weights do not fit this version of pytorch-forecasting")
    torch.nn.utils.vector_to_parameters(weights, network.parameters())
    return Transformer(domains, network.eval())


def train(history: Mapping[str, Series], moments: Mapping[str, Ints]) -> Transformer:
    parts = []
    for number, (domain, at_N) in enumerate(moments.items(), 1):
        inputs = Inputs.of(history[domain], at_N)
        x_NTF, unit_N1 = _encode(inputs)
        y_NH = torch.tensor(inputs.target_NH(history[domain]) / unit_N1, dtype=torch.float32)
        parts.append((x_NTF, y_NH, torch.full((len(at_N),), number)))
    x_NTF, y_NH, domain_N = map(torch.cat, zip(*parts, strict=True))
    domain_N[::20] = 0  # stands for a domain that it has never seen
    with torch.random.fork_rng([]), one_thread():
        torch.manual_seed(0)
        network, loss = _network(len(moments)), QuantileLoss(_LEVELS.tolist())
        optimizer = torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.015, total_steps=STEPS, pct_start=0.15)
        for _ in progress_bar([1] * STEPS, STEPS, "steps"):
            picked = torch.randint(len(y_NH), (BATCH,))
            optimizer.zero_grad()
            loss.loss(_forward(network, x_NTF[picked], domain_N[picked]), y_NH[picked]).mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    return Transformer(list(moments), network.eval())


def _encode(inputs: Inputs) -> tuple[torch.Tensor, Floats]:
    """The network's input, and the size of a usual change, which is its unit."""
    at_N1, track = inputs.at_N[:, None], inputs.track
    unit_N1 = 2 * np.nan_to_num(inputs.roughness.mean(at_N1, 240) / inputs.now_N1).clip(0, 1) + 0.005
    level_NT, event_NT = np.zeros((2, len(at_N1), len(_LAST_T)))
    level_NT[:, :_PAST] = inputs.change(track.mean(at_N1 + _LAST_T[:_PAST], _LENGTH_T[:_PAST]))
    event_NT[:, _PAST:] = inputs.expected_NH - inputs.events.present_M[at_N1]
    centred_T = _LAST_T + np.where(_LAST_T > 0, _LENGTH_T // 2, 0)
    yesterday_NT = inputs.change(track.mean(at_N1 + centred_T - DAY, _LENGTH_T))
    yesterday_NT -= inputs.change(track.mean(at_N1 - DAY, 8))
    yesterday_NT[:, _LAST_T < -120] = 0  # it would reach further back than `Inputs` remembers
    angle_N1 = (inputs.start + at_N1) % DAY * 2 * np.pi / DAY
    columns = np.broadcast_arrays(
        np.arcsinh(level_NT / unit_N1),
        np.arcsinh(_LAST_T / 5) / 2,
        np.arcsinh(yesterday_NT / unit_N1),
        np.arcsinh(event_NT * 10),
        np.log(unit_N1) / 2 + 1.5,
        np.sin(angle_N1),
        np.cos(angle_N1),
    )
    return torch.from_numpy(np.nan_to_num(np.stack(columns, axis=2, dtype=np.float32))), unit_N1


def _network(domains: int) -> torch.nn.Module:
    with warnings.catch_warnings(action="ignore"):  # Lightning's advice on checkpoints, which we do not use
        network: torch.nn.Module = TemporalFusionTransformer(
            hidden_size=16,
            attention_head_size=2,
            dropout=0.0,
            output_size=len(_LEVELS),
            loss=QuantileLoss(_LEVELS.tolist()),
            max_encoder_length=_PAST,
            x_reals=_OBSERVED + _KNOWN + _STATIC,
            time_varying_reals_encoder=_OBSERVED + _KNOWN[:2],
            time_varying_reals_decoder=_KNOWN,
            static_reals=_STATIC,
            x_categoricals=["domain"],
            static_categoricals=["domain"],
            embedding_sizes={"domain": (domains + 1, 4)},
            output_transformer=itemgetter("prediction"),
        )
    return network


def _forward(network: torch.nn.Module, x_NTF: torch.Tensor, domain_N: torch.Tensor) -> torch.Tensor:
    """Quantiles by horizon and level."""
    domain_NT1 = domain_N[:, None, None].expand(-1, len(_LAST_T), 1)
    batch: dict[str, torch.Tensor | None] = {"target_scale": None}
    for side, steps in (("encoder", slice(_PAST)), ("decoder", slice(_PAST, None))):
        batch[f"{side}_cont"], batch[f"{side}_cat"] = x_NTF[:, steps], domain_NT1[:, steps]
        batch[f"{side}_lengths"] = torch.full_like(domain_N, len(_LAST_T[steps]))
    prediction: torch.Tensor = network(batch).prediction
    return prediction
