#!/bin/bash
# One run on one GPU, under Slurm.
#
#     sbatch launch/one_gpu.sbatch --dataset=mnist --lambda=0.01
#
# The arguments are those of `cwcf train`, which must be on the PATH. Options before the script's name override
# those below. Tested on a CPU; not run on a GPU.
#SBATCH --job-name=cwcf
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# USR1 is the warning before the time limit. The run saves, and resumes when the job starts again.
# A pre-emption with a grace time signals the tasks alone, which then exit with 143.
warned= ended=
trap 'warned=1' USR1
trap 'ended=1' TERM
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    cwcf train --cluster=slurm --workdir="runs/job-$SLURM_JOB_ID" "$@" &
step=$!
while kill -0 $step 2>/dev/null; do
    if [[ $warned && ! $ended ]]; then scancel --signal=TERM "$SLURM_JOB_ID"; fi
    sleep 2
done
wait $step
status=$?
# A run that exits with 3 is done, though it cannot meet its mean budget or its floor.
if [[ $status != 0 && $status != 3 && ($warned || $status == 143) && ! $ended ]] && (( ${SLURM_RESTART_COUNT:-0} < 20 )) &&
    [[ $(squeue -h -j "$SLURM_JOB_ID" -o %T) == RUNNING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
