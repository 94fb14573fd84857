"""The two networks. Each returns mean actions from `act` and a value from `judge`, for a batch of views."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gapwatch.autoscale.learning.commander import FEATURES
from gapwatch.autoscale.learning.soldiers import APP_FEATURES, DOMAIN_FEATURES, GROUP_FEATURES

Views = Mapping[str, Tensor]
WIDTH, HEADS = 32, 4


def _head(inputs: int, outputs: int) -> nn.Linear:
    """Starts at zero, so that an untrained policy is the rule."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _critic(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), _head(64, 1))


class CommanderNetwork(nn.Module):
    """The same weights read every domain, and then each is seen beside the mean of all."""

    def __init__(self, domains: int) -> None:
        super().__init__()
        self.read, self.mix = nn.Linear(FEATURES, WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.domain_head, self.reserve_head = _head(WIDTH, 3), _head(WIDTH, 1)
        self.critic = _critic(domains * FEATURES)

    def act(self, views: Views) -> Tensor:
        own_BDW = torch.tanh(self.read(views["domains"]))
        mixed_BDW = torch.tanh(self.mix(torch.cat([own_BDW, own_BDW.mean(1, True).expand_as(own_BDW)], 2)))
        return torch.cat([self.domain_head(mixed_BDW).mT.flatten(1), self.reserve_head(mixed_BDW.mean(1))], 1)

    def judge(self, views: Views) -> Tensor:
        value: Tensor = self.critic(views["domains"].flatten(1))
        return value


class SoldierNetwork(nn.Module):
    """Shared by all domains. A few queries attend over all applications, at a cost linear in their number."""

    def __init__(self, domains: int) -> None:
        super().__init__()
        # The view says which domain it is by a one-hot part, so these layers hold the domain's embedding.
        self.embed = nn.Linear(DOMAIN_FEATURES + domains, WIDTH)
        self.queries, self.attended = (
            nn.Linear(WIDTH, HEADS * APP_FEATURES),
            nn.Linear(HEADS * APP_FEATURES, WIDTH),
        )
        self.read_app, self.read_group = nn.Linear(APP_FEATURES, WIDTH), nn.Linear(GROUP_FEATURES, WIDTH)
        self.app_head, self.group_head, self.total_head = _head(WIDTH, 2), _head(WIDTH, 1), _head(WIDTH, 1)
        self.critic = _critic(DOMAIN_FEATURES + domains + APP_FEATURES + GROUP_FEATURES)

    def act(self, views: Views) -> Tensor:
        own_BW, apps_BNF = self.embed(views["domain"]), views["apps"]
        queries_BHF = self.queries(torch.tanh(own_BW)).unflatten(1, (HEADS, APP_FEATURES))
        # The first feature is 1 for an application and 0 for padding, which this weight shuts out.
        queries_BHF = torch.cat([torch.full_like(queries_BHF[:, :, :1], 30), queries_BHF[:, :, 1:]], 2)
        attended_BHF = torch.softmax(queries_BHF @ apps_BNF.mT, 2) @ apps_BNF
        context_B1W = (own_BW + self.attended(attended_BHF.flatten(1)))[:, None]
        parts = [
            self.app_head(torch.tanh(self.read_app(views["top"]) + context_B1W)).mT,
            self.group_head(torch.tanh(self.read_group(views["groups"]) + context_B1W)),
            self.total_head(torch.tanh(context_B1W)),
        ]
        return torch.cat([part.flatten(1) for part in parts], 1)

    def judge(self, views: Views) -> Tensor:
        value: Tensor = self.critic(
            torch.cat([views["domain"], views["top"].mean(1), views["groups"].mean(1)], 1)
        )
        return value


Network = CommanderNetwork | SoldierNetwork
