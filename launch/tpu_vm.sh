#!/bin/bash
# One run on a Cloud TPU VM, of one host or several. Not run on a TPU.
#
#     gcloud compute tpus tpu-vm create cwcf --zone=europe-west4-b \
#         --accelerator-type=v5litepod-8 --version=v2-alpha-tpuv5-lite
#     TPU_NAME=cwcf ZONE=europe-west4-b bash launch/tpu_vm.sh --dataset=mnist --lambda=0.01 --workdir=runs/mnist
#
# It copies the last commit to every host, installs it and trains. The arguments are those of `cwcf train`, and
# the same command resumes. The run's folder is on the host that JAX numbers 0, which prints its path. The VM is
# billed until `gcloud compute tpus tpu-vm delete`, and its disk goes with it.
set -euo pipefail
: "${TPU_NAME:?name the TPU VM}" "${ZONE:?name its zone}"

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
git -C "$(dirname "$0")/.." archive --prefix=cwcf-jax/ --output="$scratch/cwcf-jax.tar" HEAD

on_every_host() {
    gcloud compute tpus tpu-vm ssh "$TPU_NAME" --zone="$ZONE" --worker=all --command="$1"
}

gcloud compute tpus tpu-vm scp "$scratch/cwcf-jax.tar" "$TPU_NAME": --zone="$ZONE" --worker=all
# uv brings a Python of its own, since that of a TPU image may be older than 3.11.
on_every_host "tar -xf cwcf-jax.tar && python3 -m pip install --user uv &&
    python3 -m uv venv --allow-existing --python=3.12 cwcf-venv &&
    python3 -m uv pip install --python=cwcf-venv --reinstall-package=cwcf-jax './cwcf-jax[tpu]'"
on_every_host "$(printf '%q ' cwcf-venv/bin/cwcf train --cluster=tpu "$@")"
