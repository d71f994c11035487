"""OpenSpiel's own AlphaZero, run by the Python of its own environment. It imports no plyfleet.

    alphazero_peer.py train GAME FOLDER SECONDS BLOCKS FILTERS
    alphazero_peer.py play FOLDER SIMULATIONS

`play` reads a JSON list of games, each as its actions so far, and answers with a move for each.

It is given one favour. As shipped, it runs its network operation by operation, and keeps JAX's
scalars in its tree. Here the same network is compiled once, and answers in NumPy.
"""

import json
import os
import signal
import sys
import time
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pyspiel
from open_spiel.python.algorithms.alpha_zero import alpha_zero, evaluator, model_linen


@cache
def _compiled(apply):
    def predict(params, batch_stats, observation, legal):
        variables = {"params": params, "batch_stats": batch_stats}
        logits, value = apply(variables, observation, training=False)
        return value, jax.nn.softmax(logits, where=legal)

    return jax.jit(predict)


def _inference(model, observation, legal):
    state = model._state
    inputs = np.asarray(observation, np.float32), np.asarray(legal, bool)
    value, policy = _compiled(state.apply_fn)(state.params, state.batch_stats, *inputs)
    return float(value), np.asarray(policy).tolist()


# Here at the top, since each actor is a new process that imports this file.
model_linen.Model.inference = _inference
evaluator.AlphaZeroEvaluator.clear_cache = lambda self: self._cache.clear()


def train(game, folder, seconds, blocks, filters):
    """The settings of its own example, but for a smaller network and buffer, and no evaluators."""
    config = alpha_zero.Config(
        game=game,
        path=str(Path(folder).resolve()),
        nn_api_version="linen",
        nn_model="resnet",
        nn_depth=int(blocks),
        nn_width=int(filters),
        actors=len(os.sched_getaffinity(0)),
        replay_buffer_size=4096,
        replay_buffer_reuse=8,
        train_batch_size=128,
        learning_rate=1e-3,
        weight_decay=1e-4,
        decouple_weight_decay=False,
        max_simulations=40,
        uct_c=1.41,
        policy_alpha=1.0,
        policy_epsilon=0.25,
        temperature=1.0,
        temperature_drop=10,
        checkpoint_freq=1,
        max_steps=0,
        evaluators=0,
        evaluation_window=50,
        eval_levels=7,
        observation_shape=None,
        output_size=None,
        quiet=True,
        verbose=False,
    )
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # it stops in good order at Ctrl-C
    signal.alarm(max(1, round(float(seconds))))
    started = time.monotonic()
    alpha_zero.alpha_zero(config)
    print(f"stopped after {time.monotonic() - started:.0f} s")


def play(folder, simulations):
    """As its own evaluation games are played: with no noise, and the most visited move."""
    settings = json.loads(Path(folder, "config.json").read_text())
    settings |= {"path": str(Path(folder).resolve()), "max_simulations": int(simulations)}
    config, game = alpha_zero.Config(**settings), pyspiel.load_game(settings["game"])
    rounds = [json.loads(line) for line in Path(folder, "learner.jsonl").read_text().splitlines()]
    last = rounds[-1] if rounds else {"step": 0, "total_trajectories": 0}
    model = alpha_zero._init_model_from_config(config)
    model.load_checkpoint(last["step"])
    bot = alpha_zero._init_bot(config, game, evaluator.AlphaZeroEvaluator(game, model), True)
    print(json.dumps({"rounds": last["step"], "games": last["total_trajectories"]}), flush=True)

    def move(actions):
        state = game.new_initial_state()
        for action in actions:
            state.apply_action(action)
        return int(bot.step(state))

    for line in sys.stdin:
        print(json.dumps([move(actions) for actions in json.loads(line)]), flush=True)


if __name__ == "__main__":
    {"train": train, "play": play}[sys.argv[1]](*sys.argv[2:])
