"""PPO on Gymnasium's CartPole: a `Model` answers, a `Client` plays, and a `Trainer` learns.

    python examples/cartpole_ppo.py

`plyfleet up` serves `Served`. `play` needs only a client, so it could run on other machines.
"""

import argparse
import subprocess
import sysconfig
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from torch import nn

from broker import Client, Episode
from workers import Model, TensorSpec, Trainer

PLYFLEET = Path(sysconfig.get_path("scripts"), "plyfleet")
EPISODES, DISCOUNT, LAMBDA, CLIP = 20, 0.99, 0.95, 0.2
torch.set_num_threads(1)


def perceptron(outputs):
    hidden = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)  # so that the worker and the loop start from the same weights
        self.policy, self.value = perceptron(2), perceptron(1)

    def forward(self, states):
        states = torch.tensor(states)
        return self.policy(states).log_softmax(1), self.value(states)

    def load(self, weights):
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class Served(Model):
    inputs = {"state": TensorSpec("float32", (4,))}
    outputs = {"policy": TensorSpec("float32", (2,)), "value": TensorSpec("float32", (1,))}

    def setup(self):
        self.network = Network()

    def load(self, weights):
        self.network.load(weights)

    @torch.inference_mode()
    def predict(self, batch):
        log_policy, value = self.network(batch["state"])
        return {"policy": log_policy.numpy(), "value": value.numpy()}


def play(fleet, version, random):
    """Push some episodes of one version. They run side by side, so a step of all is one request."""
    poles = [gymnasium.make("CartPole-v1") for _ in range(EPISODES)]
    states = {pole: pole.reset(seed=int(random.integers(2**31)))[0] for pole in poles}
    steps = {pole: [] for pole in poles}
    while states:
        reply = fleet.predict("cartpole", np.stack(list(states.values())), version=version)
        for pole, policy, (value,) in zip([*states], reply["policy"], reply["value"], strict=True):
            action = int(random.random() < np.exp(policy[1]))
            steps[pole].append((states[pole], action, policy[action], value))
            states[pole], _, has_fallen, is_out_of_time, _ = pole.step(action)
            if has_fallen or is_out_of_time:
                del states[pole]
                fleet.push_episode("cartpole", episode(steps[pole], has_fallen, version))


def episode(steps, has_fallen, version):
    """With generalised advantages. A step's reward is 1 - DISCOUNT, so values run from 0 to 1."""
    states, actions, log_probabilities, values = map(np.array, zip(*steps, strict=True))
    following = np.append(values[1:], 0 if has_fallen else values[-1])
    advantages = 1 - DISCOUNT + DISCOUNT * following - values
    for step in reversed(range(len(steps) - 1)):
        advantages[step] += DISCOUNT * LAMBDA * advantages[step + 1]
    extras = {"advantage": advantages, "log_probability": log_probabilities}
    return Episode(states, actions, values + advantages, version=version, extras=extras)


def ppo_loss(network, batch):
    log_policy, value = network(batch.observations["state"])
    played = log_policy.gather(1, torch.tensor(batch.actions).long()[:, None])[:, 0]
    ratio = (played - torch.tensor(batch.extras["log_probability"])).exp()
    advantage = torch.tensor(batch.extras["advantage"])
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    return (value[:, 0] - torch.tensor(batch.returns)).square().mean() - gain.mean()


def train(data_dir, goal):
    network, random, started = Network(), np.random.default_rng(0), time.monotonic()
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    trainer = Trainer("cartpole", data_dir=data_dir, window=0, reuse=10)  # only new episodes
    with trainer, Client(trainer.url, timeout=60) as fleet:
        if weights := trainer.weights():
            network.load(weights)
        play(fleet, trainer.version, random)
        for round in trainer.rounds(EPISODES):
            version = round.episodes[-1].version
            mean = np.mean([len(e.actions) for e in round.episodes if e.version == version])
            print(f"{time.monotonic() - started:.0f} s: version {version}, mean return {mean:.0f}")
            if mean >= goal:
                return
            for batch in round.batches(128):
                loss = ppo_loss(network, batch)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            version = trainer.publish(network.state_dict(), {"loss": loss, "mean_return": mean})
            play(fleet, version, random)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, default=Path("cartpole-data"))
    parser.add_argument("--goal", type=float, default=475, help="the mean return to stop at")
    given = parser.parse_args()
    serving = [f"--model=cartpole={__file__}:Served", f"--data-dir={given.data_dir}"]
    with subprocess.Popen([PLYFLEET, "up", "--port=0", "--no-trainer", *serving]) as up:
        try:
            while not (given.data_dir / "cartpole").exists():  # by then it can be found
                if up.poll() is not None:
                    raise SystemExit(up.returncode)
                time.sleep(0.1)
            train(given.data_dir, given.goal)
        finally:
            up.terminate()
