#!/usr/bin/env bash
# Runs one node in each task. Its arguments are those of `oarlock node`:
#   sbatch --ntasks 6 launch/deploy/train.sbatch job.toml --out /shared/runs/first --servers 2
#   sbatch --ntasks 6 launch/deploy/train.sbatch --out /shared/runs/second -- python train.py
#SBATCH --job-name=oarlock
#SBATCH --ntasks=6
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
# A requeued job resumes by itself, and adds to its log.
#SBATCH --requeue
#SBATCH --open-mode=append
# The job can do without any host but the first.
#SBATCH --no-kill
# Leaves time for a checkpoint before the limit.
#SBATCH --signal=TERM@120

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --no-kill --kill-on-bad-exit=0 --wait=0 oarlock node "$@"
status=$?

# srun reports a task's death by a signal even if the job has outlasted it, so ask the run.
if ((status > 128 && status != 143)); then
  words=("$@")
  for ((i = 0; i < $#; i++)); do
    case ${words[i]} in
      --) break ;;
      --out) run=${words[i + 1]} ;;
      --out=*) run=${words[i]#--out=} ;;
    esac
  done
  case $(oarlock status "$run" --json | tr -d ' \n') in
    *'"state":"finished"'*) status=0 ;;
    # A script that leaves its loop early stops the run too, and the coordinator then ends with 0.
    *'"state":"stopped"'*) grep -qs '"status":0[,}]' "$run/coordinator.json" && status=0 || status=143 ;;
  esac
fi

# The nodes have checkpointed on SIGTERM. Unless Slurm is already ending the job, go on later.
if ((status == 143)) && [[ $(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T) == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
