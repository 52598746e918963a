from distrl.algorithms.dqn import DQN


class Bare:
    pass


class Scaled(DQN):
    def __init__(self, config, spaces, scale):
        super().__init__(config, spaces)
        self._scale = scale

    def loss(self, batch, scheduled):
        loss, metrics = super().loss(batch, scheduled)
        return loss, metrics | {"scale": self._scale + 0 * loss}
