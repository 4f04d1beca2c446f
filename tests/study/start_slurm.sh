#!/usr/bin/env bash
# Starts a one-node Slurm on loopback, for `pytest -m slurm`. Run it as root on a throwaway
# Debian machine that has the packages slurm-wlm and munge. It touches no other Slurm's settings.
# Jobs in the partition `urgent` pre-empt those in `main`, after a grace time. The partition `gpu`
# has a node that is down: Slurm checks its jobs' requests, and they then wait.
#
#   eval "$(tests/study/start_slurm.sh)"; pytest -m slurm; scontrol shutdown
set -euo pipefail
state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
MpiDefault=none
ReturnToService=2
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/node.log
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=8192
NodeName=absent NodeAddr=127.0.0.1 CPUs=32 RealMemory=200000 Features=a100,h100 Gres=gpu:h100:2 State=DOWN
PartitionName=main Nodes=$(hostname -s) Default=YES MaxTime=INFINITE GraceTime=300 PriorityTier=1
PartitionName=urgent Nodes=$(hostname -s) MaxTime=INFINITE PriorityTier=2
PartitionName=gpu Nodes=absent MaxTime=INFINITE
END
{
  mungekey --create --keyfile="$state/munge.key"
  munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munge.pid" --log-file="$state/munge.log" --seed-file="$state/munge.seed"
  slurmctld
  slurmd
} >&2
echo "export SLURM_CONF=$SLURM_CONF"
