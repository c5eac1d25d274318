"""Real training loops that save when they get TERM, and an owner for them."""

import os
import signal
import sys
import time

import kit

BATCH_SIZE = 4
STEPS_AFTER_TERM = 12
"""More batches than a DataLoader has fetched ahead, so that the save needs living data workers."""

RANK_VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}


def rank_and_world_size():
    for rank, size in RANK_VARIABLES.items():
        if rank in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def count_terms():
    """Or the signals that $SAVES_ON names."""
    terms = []
    signal.signal(
        signal.Signals[os.environ.get("SAVES_ON", "SIGTERM")], lambda *_: terms.append(time.monotonic())
    )
    return terms


def numbers(workers="stock"):
    """Batches of 0, 1, 2 and so on, from two data workers that are `stock`, or `deaf` to TERM."""
    from torch.utils.data import DataLoader

    prepare = (lambda _: kit.deaf()) if workers == "deaf" else None
    return DataLoader(
        range(1 << 20), BATCH_SIZE, num_workers=2, worker_init_fn=prepare, multiprocessing_context="fork"
    )


def train(seconds_to_save=1, workers="stock"):
    """Adds up its batches. After a TERM, all ranks take a few more steps together, and each saves."""
    import torch
    import torch.distributed as distributed

    rank, world_size = rank_and_world_size()
    distributed.init_process_group("gloo", f"file://{kit.STAGE}/store", rank=rank, world_size=world_size)
    terms, total, steps_after_term = count_terms(), torch.tensor(0), 0
    kit.event("ranks", rank)
    for step, batch in enumerate(numbers(workers), start=1):
        total += batch.sum()
        asked = torch.tensor(len(terms))
        distributed.all_reduce(asked)
        if step == 3:  # By now, each data worker of each rank has delivered a batch.
            kit.ready(f"rank{rank}")
        steps_after_term += bool(asked)
        if steps_after_term == STEPS_AFTER_TERM:
            break
        time.sleep(float(seconds_to_save) / STEPS_AFTER_TERM if asked else 0.05)
    torch.save(
        {"rank": rank, "steps": step, "total": total, "terms": len(terms)}, f"{kit.STAGE}/rank{rank}.pt"
    )
    distributed.destroy_process_group()


def train_with_lightning():
    """Two ranks, of which the first starts the second, passes TERM on to it, and writes for both."""
    import lightning
    import torch
    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    terms = count_terms()  # Lightning calls this handler after its own.

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

        def training_step(self, batch, index):
            # Lightning's handler starts a collective, which goes wrong if a rank is in another one.
            # So the TERM is made to arrive within a step, as it nearly always does when steps are long.
            if index == 2:
                kit.ready(f"rank{self.global_rank}")
                while not self.trainer.received_sigterm:
                    time.sleep(0.01)
                time.sleep(1)
            return -self.weight  # Each step adds 1 to the weight.

        def on_save_checkpoint(self, checkpoint):
            checkpoint["terms"] = self.all_gather(torch.tensor(len(terms))).tolist()

    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=1,
        callbacks=[OnExceptionCheckpoint(kit.STAGE, "lightning")],
        logger=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )
    trainer.fit(Model(), numbers())


def own(*command):
    """Spawns the command under a Reaper's defaults, and shuts down when told to go."""
    from reaper import Reaper

    with Reaper() as reaper:
        reaper.spawn(command)
        kit.wait_for("go")
    sys.exit(0 if reaper.report.ok else str(reaper.report))


if __name__ == "__main__":
    kit.main()
