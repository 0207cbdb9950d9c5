"""One of the two ranks of test_distributed.py. It saves what each backend gave it."""

import os
import socket
import sys

import torch
import torch.distributed as dist


def job(device):
    """The loss, the gradients and the predictions. The unused weight fills a table of the checksum."""
    import samebits.torch as sbt

    with sbt.invariant():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(9, 9), torch.nn.Dropout(0.3), torch.nn.Linear(9, 2))
        model.register_buffer("unused", torch.rand(130_001))
        model, x = model.to(device), torch.randn(7, 9, device=device)

    def loss(ids):
        with sbt.seeded(model, 7, step=0, rows=ids):
            return model(x[ids]).square().sum(), len(ids)

    mean = sbt.distributed.backward(model, loss, list(range(7)), micro_batch=2)
    found = [x.grad for x in model.parameters()]
    found += [sbt.distributed.predict(model.eval(), lambda ids: model(x[ids]), [5, 1], n) for n in (1, 2)]
    assert all(result.device == x.device for result in found)
    return [mean, *(result.cpu() for result in found)]


def _as_nccl(transfers):
    """Takes only batches of CUDA tensors, and sends them through gloo."""
    from cuda.front_end.stand_in import lent

    assert all(transfer.tensor.is_cuda for transfer in transfers)
    return [transfer.op(lent(transfer.tensor), transfer.peer) for transfer in transfers]


def main(folder, rank):
    is_real = torch.cuda.is_available()
    if not is_real:
        from cuda.front_end import stand_in

        stand_in.install()
    os.environ["GLOO_SOCKET_IFNAME"] = next(
        name for _, name in socket.if_nameindex() if name.startswith("lo")
    )
    torch.cuda.set_device(device := f"cuda:{rank}")
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    results = {"gloo": job(device), "gloo, with one rank on the CPU": job(device if rank else "cpu")}
    if is_real:
        dist.destroy_process_group()
        dist.init_process_group("nccl", f"file://{folder}/second", rank=rank, world_size=2)
    else:
        dist.get_backend_config, dist.batch_isend_irecv = lambda group: "cuda:nccl", _as_nccl
    results |= {"nccl": job(device), "nccl, with models on the CPU": job("cpu")}
    torch.save(results, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
