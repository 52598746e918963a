"""Trains SBX's PPO on EnvPool, with normalized observations and no logging or evaluation."""

import flax.linen
import protocol
import sbx
from envpool_vec_env import EnvPoolVecEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize


class _RecordProgress(BaseCallback):
    """Records at the start of a rollout, which is when the previous update has finished."""

    def __init__(self, log: protocol.ProgressLog) -> None:
        super().__init__()
        self._log = log

    def _on_rollout_start(self) -> None:
        self._log.record(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return True


def main() -> None:
    parser = protocol.flag_parser(__doc__)
    parser.add_argument("--envpool_threads", type=int, required=True)
    args = parser.parse_args()

    pool = EnvPoolVecEnv(args.env_name, args.num_envs, args.envpool_threads)
    env = VecNormalize(pool, norm_reward=False)
    model = sbx.PPO(
        "MlpPolicy",
        env,
        n_steps=args.collect_sequence_length,
        batch_size=args.minibatch_size,
        n_epochs=args.num_epochs,
        policy_kwargs={
            "net_arch": {"pi": args.actor_fc_layers, "vf": args.value_fc_layers},
            "activation_fn": flax.linen.tanh,
        },
        seed=0,
    )
    # SBX bootstraps time limits one observation at a time. Compile that shape now, or the first
    # time limit would do so in the middle of the measurement.
    model.vf.apply(model.policy.vf_state.params, env.reset()[:1]).flatten()
    model.learn(args.total_env_steps, _RecordProgress(protocol.ProgressLog(args.root_dir)))


if __name__ == "__main__":
    main()
