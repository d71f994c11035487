"""A PyTorch network as a `Model` class, trained by a loop of its own."""

import torch
from torch import nn

from benchmarks.gpu.task import BLOCKS, BOARDS, EPISODE, FILTERS, MODEL, NETWORK, STEPS
from workers import Model, Trainer
from workers.models.formats.weights import unpack
from workers.process.cores import usual_threads

HAS_CUDA, TRAINS = torch.backends.cuda.is_built(), True
_DEVICES = {"cpu": "cpu", "gpu": "cuda"}
torch.set_num_threads(usual_threads())


def _convolution(inputs, outputs, size=3):
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Tower(nn.Module):
    """The built-in network's layers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = _convolution(NETWORK.board[0], FILTERS)
        self.blocks = nn.ModuleList(
            nn.Sequential(_convolution(FILTERS, FILTERS), nn.ReLU(), _convolution(FILTERS, FILTERS))
            for _ in range(BLOCKS)
        )
        self.policy = nn.Conv2d(FILTERS, NETWORK.policy[-1], 1)
        self.value = nn.Sequential(
            *(_convolution(FILTERS, 8, 1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 81, 64)),
            *(nn.ReLU(), nn.Linear(64, 1), nn.Tanh()),
        )

    def forward(self, boards):
        x = self.stem(torch.tensor(boards, device=self.policy.weight.device).float()).relu()
        for block in self.blocks:
            x = (x + block(x)).relu()
        return {"policy": self.policy(x).permute(0, 2, 3, 1), "value": self.value(x)}

    def load(self, weights):
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class ServedTower(Model):
    inputs, outputs = NETWORK.signature.inputs, NETWORK.signature.outputs

    def __init__(self):
        self.max_batch = 64 if self.device == "cpu" else 1024
        self.runtime = f"pytorch+{self.device}"

    def setup(self):
        self.network = Tower().to(self.device).eval()

    def load(self, weights):
        self.network.load(weights)

    @torch.inference_mode()
    def predict(self, batch):
        return self.network(batch["board"])


def source(fleet):
    return [f"--model={MODEL}={__file__}:ServedTower"]


@torch.inference_mode()
def on_cpu(fleet, version):
    network = Tower().eval()
    if weights := fleet.registry.weights(fleet.registry.catalog().resolve(version)):
        network.load(unpack(weights))
    return {name: output.numpy() for name, output in network(BOARDS).items()}


def bare(device, boards, places):
    network = Tower().to(_DEVICES[device]).eval()

    @torch.inference_mode()
    def run():
        outputs = network(boards)
        return outputs["policy"].reshape(-1)[places].cpu(), outputs["value"].cpu()

    return run


def next_version(fleet, device):
    network = Tower().to(place := _DEVICES[device])
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3)
    with Trainer(MODEL, url=fleet.url, data_dir=fleet.folder) as trainer:
        fleet.client.push_episode(MODEL, EPISODE)
        for batch in next(iter(trainer.rounds(episodes=1))).batches(32, STEPS):
            moves, played, returns = (
                torch.tensor(array, device=place)
                for array in (batch.moves, batch.played, batch.returns)
            )
            outputs = network(batch.observations["board"])
            logits = outputs["policy"].flatten(1).gather(1, moves.long())
            policy_loss = nn.functional.cross_entropy(logits, played)
            optimizer.zero_grad()
            (policy_loss + (outputs["value"][:, 0] - returns).square().mean()).backward()
            optimizer.step()
        trainer.publish(network.state_dict())
