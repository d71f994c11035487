"""AlphaZero for Connect Four, with the network and the training loop in PyTorch.

    python examples/pytorch_alphazero.py

`plyfleet up` serves `Served` and plays the games. This program learns from them, and at the end
plays its newest version against its first. Run it again, and it goes on where it was.
"""

import argparse
import subprocess
import sysconfig
import time
from pathlib import Path

import torch
from torch import nn

from workers import Model, TensorSpec, Trainer

PLYFLEET = Path(sysconfig.get_path("scripts"), "plyfleet")
GAME = f"{Path(__file__).with_name('connect_four.py')}:ConnectFour"
torch.set_num_threads(1)


def convolution(inputs, outputs, size=3):
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    def __init__(self, filters=24):
        super().__init__()
        torch.manual_seed(0)  # so that the worker and the loop start from the same weights
        self.stem = convolution(2, filters, 5)
        self.blocks = nn.ModuleList(convolution(filters, filters) for _ in range(2))
        self.features = nn.Sequential(convolution(filters, 8, 1), nn.Flatten())
        self.policy = nn.Linear(8 * 6 * 7, 7)
        self.value = nn.Sequential(nn.Linear(8 * 6 * 7, 64), nn.ReLU(), nn.Linear(64, 1), nn.Tanh())

    def forward(self, boards):
        x = self.stem(torch.tensor(boards, device=self.policy.weight.device).float())
        for block in self.blocks:
            x = x + block(x)
        x = self.features(x)
        return self.policy(x), self.value(x)

    def load(self, weights):
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class Served(Model):
    inputs = {"board": TensorSpec("uint8", (2, 6, 7))}
    outputs = {"policy": TensorSpec("float32", (7,)), "value": TensorSpec("float32", (1,))}

    def setup(self):
        self.network = Network().to(self.device).eval()

    def load(self, weights):
        self.network.load(weights)

    @torch.inference_mode()
    def predict(self, batch):
        policy, value = self.network(batch["board"])
        return {"policy": policy, "value": value}


def losses(network, batch):
    logits, value = network(batch.observations["board"])
    logits = logits.gather(1, torch.tensor(batch.moves).long())  # a row lists its legal moves
    log_policy = logits.masked_fill(~torch.tensor(batch.legal), -1e9).log_softmax(1)
    target = torch.tensor(0.25 * batch.returns + 0.75 * batch.extras["lambda_return"])
    policy_loss = -(torch.tensor(batch.policies) * log_policy).sum(1).mean()
    return torch.stack([policy_loss, (value[:, 0] - target).square().mean()])


def train(data_dir, minutes, episodes):
    network = Network()
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=1e-4)
    with Trainer("four", data_dir=data_dir, game=GAME) as trainer:
        if weights := trainer.weights():
            network.load(weights)
        end = time.monotonic() + 60 * minutes
        for round in trainer.rounds(episodes):
            for batch in round.batches(128):
                terms = losses(network, batch)
                optimizer.zero_grad()
                terms.sum().backward()
                optimizer.step()
            trainer.publish(network.state_dict(), notes={"policy": terms[0], "value": terms[1]})
            if time.monotonic() > end:
                return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, default=Path("four-data"))
    parser.add_argument("--minutes", type=float, default=3, help="of training")
    parser.add_argument("--episodes", type=int, default=100, help="in a round")
    parser.add_argument("--games", type=int, default=200, help="in the match")
    parser.add_argument("--simulations", type=int, default=32, help="for each move")
    given = parser.parse_args()
    run = [f"--game={GAME}", f"--data-dir={given.data_dir}", f"--simulations={given.simulations}"]
    roles = [f"--model=four={__file__}:Served", "--selfplay", "--no-trainer", "--no-arena"]
    with subprocess.Popen([PLYFLEET, "up", "--port=0", *roles, *run]) as up:
        try:
            while not (given.data_dir / "four").exists():  # by then its Redis can be found
                if up.poll() is not None:
                    raise SystemExit(up.returncode)
                time.sleep(0.1)
            train(given.data_dir, given.minutes, given.episodes)
        finally:
            up.terminate()
    match = ["match", "latest", "0", "--model=four", f"--games={given.games}"]
    raise SystemExit(subprocess.call([PLYFLEET, *match, *run]))
