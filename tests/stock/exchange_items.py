"""Prints the next item of a table as Reverb's own client reads it, and writes it back."""

import json
import sys

import numpy as np
import reverb

address, table, reply_table = sys.argv[1:]
client = reverb.Client(address)
(sample,) = client.sample(table, emit_timesteps=False)
columns = [np.asarray(column) for column in sample.data]
print(json.dumps([[str(x.dtype), x.shape, x.tolist()] for x in columns], default=bytes.decode))
with client.trajectory_writer(num_keep_alive_refs=1) as writer:
    writer.append(columns)
    writer.create_item(reply_table, 1.0, [history[-1] for history in writer.history])
