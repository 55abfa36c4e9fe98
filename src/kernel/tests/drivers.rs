//! Lines of real machines' drivers, written from their format strings in Linux 5.10 to 7.2.

use super::{wordings::summary, *};
use crate::{
    host::fixture::{Fixture, stat_line},
    model::record::Arrival,
};

/// As [`super::wordings`] has them.
pub const CASES: &str = r"
traps: chrome[7] trap int3 ip:55e1 sp:7ffd error:0 in chrome[55e1+a1c3] =>
kworker/u16:2: page allocation failure: order:5, mode:0x40dc0(GFP_KERNEL) => PageAllocationFailed kworker/u16:2
Out of memory and no killable processes... => OOMWithNoVictim
BUG: Bad page cache in process my app  pfn:1a3f07|BUG: Bad page state: 12 messages suppressed => BadPage my app
Future hung task reports are suppressed, see sysctl kernel.hung_task_warnings => HungTaskReportsUsedUp
Kernel panic - not syncing: Fatal exception|Kernel Offset: disabled|---[ end Kernel panic - not syncing: Fatal exception ]--- => KernelPanicked
---[ end Kernel panic - not syncing: Attempted to kill init! exitcode=0x00000009 ]--- => KernelPanicked
BUG: Bad rss-counter state mm:00000000c41f type:MM_FILEPAGES val:1|BUG: non-zero pgtables_bytes on freeing mm: 8192 => KernelBug
BUG: sleeping function called from invalid context at mm/slab.h:723|BUG: scheduling while atomic: a/7/0x00000002 => KernelBug, KernelBug
BUG: TASK stack guard page was hit at 00000000a41c (stack is 1..2)|stack guard page: 0000 [#1] SMP => KernelOops
BUG: arch topology borken|BUG: MAX_LOCKDEP_KEYS too low! =>
BUG: workqueue lockup - pool cpus=0 node=0 flags=0x0 nice=0 stuck for 31s! => WorkqueueLockup
sd 2:0:0:0: [sdb] tag#7 Sense Key : Medium Error [current]|sd 2:0:0:0: [sdb] tag#7 Add. Sense: Unrecovered read error|critical medium error, dev sdb, sector 8 op 0x0:(READ) => IOError sdb
nvme1c2n3: Read(0x2) @ LBA 8, 8 blocks, Unrecovered Read Error (sct 0x2 / sc 0x81) DNR|critical medium error, dev nvme1c2n3, sector 8 op 0x0:(READ) => IOError nvme1n3
recoverable transport error, dev nvme1c2n3, sector 8 op 0x0:(READ)|I/O error, dev nvme1c2n3, sector 8 op 0x0:(READ) => IOError nvme1c2n3
nvme nvme3: starting error recovery|nvme nvme3: Reconnecting in 10 seconds... => NvmeReset nvme3
sd 1:0:2:0: Device offlined - not ready after error recovery|scsi 1:0:2:0: rejecting I/O to dead device => ScsiDeviceOffline 1:0:2:0
ata4.00: exception Emask 0x10 SAct 0x1 SErr 0x400100 action 0x6 frozen|ata4: SError: { UnrecovData Handshk }|ata4.00: failed command: READ DMA => AtaError ata4
ata4: SATA link down (SStatus 0 SControl 300)|ata4.00: configured for UDMA/133 =>
megaraid_sas 0000:18:00.0: Found FW in FAULT state, will reset adapter scsi0.|megaraid_sas 0000:18:00.0: Reset failed, killing adapter scsi0. => StorageControllerFault 0000:18:00.0
mpt3sas_cm1: fault_state(0x2622)!|mpt3sas_cm1: diag reset: FAILED|mpi3mr0: controller is unrecoverable => StorageControllerFault mpt3sas_cm1, StorageControllerFault mpi3mr0
mpt3sas_cm0: sending diag reset !!|mpt3sas_cm0: diag reset: SUCCESS|mpt3sas_cm0: log_info(0x30030109): originator(IOP) =>
smartpqi 0000:5c:00.0: controller is offline: status code 0x6100c|qla2xxx [0000:af:00.1]-5003:12: ISP System Error - mbx1=1h => StorageControllerFault 0000:5c:00.0, StorageControllerFault 0000:af:00.1
md/raid:md1: Disk failure on sdd1, disabling device.|md/raid:md1: Cannot continue operation (2/4 failed). => RaidFailed md1
md/raid10:md1: Disk failure on sdd1, disabling device.|md/raid10:md1: Operation continuing on 3 devices. => RaidDegraded md1
2,1,1,-;md/raid1:md1: Disk failure on sda1, disabling device.\x0amd/raid1:md1: Operation continuing on 0 devices. => RaidFailed md1
md/raid0:md3: Disk failure on nvme4n1 detected, failing array.|md/linearmd4: Disk failure on sdb detected, failing array. => RaidFailed md3, RaidFailed md4
md: md0 stopped.|md/raid1:md0: active with 2 out of 2 mirrors|md: data-check of RAID array md0 =>
device-mapper: multipath: 253:7: Failing path 8:16.|device-mapper: multipath: 253:7: Reinstating path 8:16. => MultipathDegraded dm-7
block nvme3n1: no usable path - requeuing I/O|block nvme3n1: no available path - failing I/O => MultipathFailed nvme3n1
device-mapper: thin: 253:2: metadata operation 'dm_pool_commit_metadata' failed: error = -28|device-mapper: thin: 253:2: switching pool to read-only mode => ThinPoolStopped dm-2
EXT4-fs (dm-1): shut down requested (2)|Aborting journal on device dm-1-8.|JBD2: I/O error when updating journal superblock for dm-1-8. => FilesystemIsReadOnly dm-1
Aborting journal on device nvme0n1p1-8.|EXT4-fs (nvme0n1p1): Remounting filesystem read-only => FilesystemIsReadOnly nvme0n1p1
EXT4-fs warning (device vdd): ext4_dx_add_entry:2592: Directory (ino: 393) index full, reach max htree level :2 => Ext4Warning vdd
EXT4-fs warning (device vdd): ext4_end_bio:343: I/O error 10 writing to inode 12 starting block 9) =>
XFS (sdc): Metadata CRC error detected at xfs_agi_read_verify+0x1/0x2 [xfs], xfs_agi block 0x2|XFS (sdc): Unmount and run xfs_repair|XFS (sdc): metadata I/O error in xfs_read_agi at daddr 0x2 len 1 error 74 => XfsError sdc
XFS (sdc): Invalid superblock magic number|XFS (sdc): Starting recovery (logdev: internal) =>
BTRFS critical (device vdc1 state A): corrupt leaf: root=2 block=1 slot=3, bad key order|BTRFS warning (device vdc1): checksum verify failed on logical 1 mirror 1 => BtrfsError vdc1
BTRFS: error (device vdc1: state A) in btrfs_run_delayed_refs:2149: errno=-5 IO failure|BTRFS info (device vdc1: state EA): forced readonly => BtrfsError vdc1, FilesystemIsReadOnly vdc1
BTRFS info (device vdc1): bdev /dev/vdc1 errs: wr 0, rd 0, flush 0, corrupt 4, gen 0|BTRFS error (device vdc1): unrecognized mount option 'x' =>
NFS: 192.0.2.3: lost 1 locks|NFS: nfs4_reclaim_open_state: Lock reclaim failed! => NfsLocksLost, NfsLocksLost
CIFS: VFS: \\files has not responded in 180 seconds. Reconnecting...|CIFS VFS: Server other has not responded in 120 seconds. Reconnecting... => CifsServerNotResponding, CifsServerNotResponding
ceph: [5b0c1de2-7a41-4c9e-9f10-3e6a52d7c801 4123]: mds0 hung|ceph: mds0 reconnect denied => CephSessionLost
ceph: mds0 caps renewed|libceph: osd3 (1)192.0.2.3:6801 socket closed (con state OPEN) =>
3,1,1,-; connection7:0: detected conn error (1020)|6,2,2,-; session7: session recovery timed out after 120 secs => IscsiConnectionLost
bond0: link status definitely down for interface eth1, disabling it|bond0: now running without any active interface! => BondDegraded bond0
e1000e 0000:02:00.0 enp2s0: Detected Hardware Unit Hang:|NETDEV WATCHDOG: enp2s0 (e1000e): transmit queue 0 timed out|e1000e 0000:02:00.0 enp2s0: Reset adapter unexpectedly => NicTransmitTimeout enp2s0
igb 0000:03:00.1: Detected Tx Unit Hang|igb 0000:03:00.1 eno2: NETDEV WATCHDOG: CPU: 1: transmit queue 2 timed out 5000 ms|igb 0000:03:00.1 eno2: Reset adapter => NicTransmitTimeout 0000:03:00.1
mlx5_core 0000:3b:00.0 ens1f0: TX timeout detected|mlx5_core 0000:3b:00.1 ens1f1: TX timeout detected => NicTransmitTimeout ens1f0, NicTransmitTimeout ens1f1
bnxt_en 0000:19:00.0 eno1np0: TX timeout detected, starting reset task!|bnxt_en 0000:19:00.0 eno1np0: Error (timeout: 500) msg {0x51 0x1} len:0 => NicTransmitTimeout eno1np0
tg3 0000:01:00.0 eno1: transmit timed out, resetting|vmxnet3 0000:0b:00.0 ens192: tx hang|mlx4_en: eth2: TX timeout on queue: 1 => NicTransmitTimeout eno1, NicTransmitTimeout ens192, NicTransmitTimeout eth2
gvnic 0000:00:04.0 ens4: Timeout on tx queue, 3|gvnic 0000:00:04.0: Performing reset|gvnic 0000:00:04.0: Reset failed! !!! DISABLING ALL QUEUES !!! => NicTransmitTimeout ens4, NicFailed 0000:00:04.0
ena 0000:00:06.0 ens6: Found a Tx that wasn't completed on time, qid 2, index 77.|ena 0000:00:06.0 ens6: Trigger reset is on|ena 0000:00:06.0: Device reset completed successfully => NicTransmitTimeout ens6
ena 0000:00:05.0 eth0: ENA admin queue is not in running state!|ena 0000:00:05.0 eth0: Resetting the device|ena 0000:00:07.0 eth2: Resetting the device => NicFirmwareFault eth0, NicReset eth2
mlx5_core 0000:5e:00.0: print_health_info:491:(pid 0): Health issue observed, firmware internal error, severity(3) ERROR:|mlx5_core 0000:5e:00.0: mlx5_health_try_recover:343:(pid 9): health recovery failed => NicFirmwareFault 0000:5e:00.0, NicFailed 0000:5e:00.0
mana 7870:00:00.0: Command 0x20003 timed out: 30000 ms|bnx2x: [bnx2x_attn_int_deasserted3:4357(eth0)]MC assert! => NicFirmwareFault 7870:00:00.0, NicFirmwareFault eth0
iavf 0000:3b:02.0: Reset indication received from the PF|ice 0000:31:00.0: Fake Tx hang detected on queue 1, timeout caused by PFC storm|mlx5_core 0000:5e:00.0: mlx5_pcie_event:301:(pid 9): Detected insufficient power on the PCIe slot (27W). =>
[Hardware Error]: Deferred error, no action required.|EDAC MC0: 1 UE on mc#0csrow#0channel#2 (csrow:0 channel:2 page:0x1 offset:0x0)|Memory failure: 0x1: recovery action for free huge page: Recovered => MachineCheckUncorrected
Memory failure: 0x7: recovery action for clean LRU page: Recovered|Memory failure: 0x8: recovery action for dirty LRU page: Recovered => MachineCheckUncorrected, MachineCheckUncorrected!
mce: Uncorrected hardware memory error in user-access at 7000|Memory failure: 0x7: recovery action for clean LRU page: Recovered => MachineCheckUncorrected!
Memory failure: 0x0: recovery action for reserved kernel page: Ignored|SError Interrupt on CPU3, code 0x00000000be000011 -- SError => MachineCheckUncorrected
[Hardware Error]: event severity: fatal|[Hardware Error]:   section type: unknown, 81212a96-09ed => CperHardwareErrorFatal
[Hardware Error]: event severity: fatal|[Hardware Error]:   section_type: Firmware Error Record Reference|[Hardware Error]:   section_type: ARM processor error => CperHardwareErrorFatal!
nvme 0000:81:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible|nvme nvme0: frozen state error detected, reset controller|pcieport 0000:80:03.1: AER: device recovery successful => NvmeReset nvme0, PcieErrorUncorrected 0000:81:00.0
pcieport 0000:80:03.1: DPC: containment event, status:0x1f01: unmasked uncorrectable error detected|ice 0000:81:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible|pcieport 0000:80:03.1: AER: subordinate device reset failed|pcieport 0000:80:03.1: AER: device recovery failed => PcieErrorUncorrected 0000:81:00.0!
ice 0000:81:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=A|ice 0000:81:00.1: PCIe Bus Error: severity=Uncorrected (Fatal), type=A|pcieport 0000:80:03.1: AER: device recovery successful|pcieport 0000:80:03.1: AER: device recovery successful => PcieErrorUncorrected 0000:81:00.0
ice 0000:17:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=A|pcieport 0000:80:03.1: AER: device recovery successful => PcieErrorUncorrected 0000:17:00.0!
ahci 0000:02:00.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=A|pcieport 0000:00:1c.0: AER: Device recovery failed => PcieErrorUncorrected 0000:02:00.0
pcieport 0000:80:03.1: AER: subordinate device reset failed|pcieport 0000:80:03.1: AER: device recovery failed => PcieErrorUncorrected 0000:80:03.1!
cxl_pci 0000:0f:00.0: mem1: frozen state error detected, disable CXL.mem|pcieport 0000:0c:00.0: CXL Bus Error: severity=Correctable, type=A => PcieErrorUncorrected 0000:0f:00.0!, PcieErrorCorrected 0000:0c:00.0
DMAR: [INTR-REMAP] Request device [0000:f0:1f.0] fault index 0x0 [fault reason 0x25] Blocked|AMD-Vi: Event logged [IOTLB_INV_TIMEOUT device=41:00.0 address=0x1] => IommuFault 0000:f0:1f.0, IommuFault 41:00.0
arm-smmu-v3 arm-smmu-v3.0.auto: event 0x10 received:|DMAR: [Firmware Bug]: No firmware reserved region can cover this RMRR => IommuFault arm-smmu-v3.0.auto
CPU3: Core temperature is above threshold, cpu clock is throttled (total events = 2)|CPU3: Core temperature/speed normal (total events = 2) => CpuOverheated
thermal thermal_zone1: critical temperature reached (101 C), shutting down|reboot: HARDWARE PROTECTION shutdown (Temperature too high) => CriticalTemperature thermal_zone1
NMI: IOCK error (debug interrupt?) for reason 61 on CPU 0.|irq 9: nobody cared (try booting with the irqpoll option)|Disabling IRQ #9 => UnknownNmi, IrqDisabled
clocksource: Marking clocksource tsc unstable due to frequency skew|tsc: Marking TSC unstable due to clocksource watchdog => ClocksourceUnstable
tsc: Marking TSC unstable due to TSCs unsynchronized =>
NVRM: Xid (PCI:0000:6e:00): 154, pid=7, name=job, GPU recovery action changed from 0x0 (None) to 0x2 (OS Reboot) => GpuXid 0000:6e:00!
NVRM: Xid (PCI:0000:6e:00): 154, pid=7, name=to 0x1 (Reset), GPU recovery action changed from 0x1 (GPU Reset Required) to 0x3 (Drain P2P) => GpuXid 0000:6e:00
NVRM: Xid (PCI:0000:6e:00): 146, TLW_RX/TLW_RX_PIPE0 Nonfatal XC0 i0 Link 1 (0x0000000a)|NVRM: Xid (PCI:0000:6e:00): 146, pid='<unknown>', name=<unknown>, TLW_RX/TLW_RX_PIPE0  Fatal   XC1 i0 Link -1 (0x0000000a) => GpuXid 0000:6e:00, GpuXid 0000:6e:00!
NVRM: Xid (PCI:0000:6e:00): 145, pid=7, name=, A Fatal XC0 i, RLW_REMAP Nonfatal XC0 i0 Link 1 (0x00000004) => GpuXid 0000:6e:00
NVRM: Xid (PCI:0000:6e:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 3 (0x026001c6 0x0)|NVRM: Xid (PCI:0000:6f:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 3 (0x0a8001c6 0x0) => GpuXid 0000:6e:00, GpuXid 0000:6f:00
NVRM: Xid (PCI:0000:6e:00): 31, pid=7, name=a, MMU Fault|NVRM: Xid (PCI:0000:6e:00): 31, pid=7, name=a, MMU Fault|NVRM: Xid (PCI:0000:6e:00): 31, pid=8, name=b, MMU Fault => GpuXid 0000:6e:00, GpuXid 0000:6e:00
nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 20034, Fatal, Link 12 LTSSM Fault Up|nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 20034, Severity 1 Engine instance 12 => GpuSXid 0000:07:00!
nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 12028, Non-fatal, Link 32 egress non-posted PRIV error => GpuSXid 0000:07:00
NVRM: GPU 0000:3e:00.0: RmInitAdapter failed! (0x62:0x40:1784)|NVRM: GPU 0000:3e:00.0: rm_init_adapter failed, device minor number 0 => GpuInitFailed 0000:3e:00
NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask! => GpuLinkDegraded
amdgpu 0000:43:00.0: amdgpu: {3}socket: 1, die: 0, 2 new uncorrectable hardware errors detected in umc block|amdgpu 0000:43:00.0: GPU reset begin!. Source:  4|amdgpu 0000:43:00.0: GPU reset(1) succeeded! => GpuMemoryError 0000:43:00.0
amdgpu 0000:43:00.0: amdgpu: ring comp_1.0.0 timeout, signaled seq=1, emitted seq=2|amdgpu 0000:43:00.0: amdgpu: ASIC reset failed with error, -62 for drm dev, 0000:43:00.0 => GpuReset 0000:43:00.0, GpuResetFailed 0000:43:00.0!
amdgpu 0000:43:00.0: amdgpu: 0 uncorrectable hardware errors detected in umc block|amdgpu 0000:43:00.0: amdgpu: 3 correctable hardware errors detected in umc block =>
NEURON_HW_ERR=HBM_UNCORRECTABLE_ERROR instance-id=i-0 nd-id=1 action=REBOOT => NeuronHardwareError
";

fn xid(gpu: &str, rest: &str) -> String {
    format!("NVRM: Xid (PCI:0000:{gpu}:00): {rest}\n")
}

#[test]
fn only_the_xids_that_need_a_reset_a_reboot_or_a_repair_raise() {
    let log: String = (1..=175)
        .map(|code| xid("3b", &format!("{code}, pid=7, name=job, text")))
        .collect();
    let found = incidents(log);
    let raising = (1..)
        .zip(&found)
        .filter(|(_, it)| it.can_raise())
        .map(|(code, _)| code);
    let expected = [
        46, 48, 54, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 142, 143, 151, 155, 156, 158,
    ];
    assert_eq!(
        (found.len(), raising.collect::<Vec<_>>()),
        (175, expected.into())
    );
}

/// The keys of the problems that are left at a log's end.
fn left(log: &str) -> Vec<String> {
    let mut keys = Vec::new();
    for Match { finding, .. } in matches(log) {
        keys.retain(|key| *key != finding.subject.key);
        keys.extend(
            (finding.verdict == Verdict::Raised && finding.can_raise())
                .then_some(finding.subject.key),
        );
    }
    keys
}

#[test]
fn a_gpus_recovery_ends_its_own_faults_that_a_reset_cures() {
    let log = [
        xid("3b", "95, pid=7, name=job, Uncontained: FBHUB"),
        xid("3b", "145, RLW_REMAP Fatal XC0 i0 Link 0 (0x00000004)"),
        xid("3b", "54, Auxiliary power is not connected"),
        xid("86", "95, pid=7, name=job, Uncontained: FBHUB"),
        xid(
            "3b",
            "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
        ),
        xid(
            "3b",
            "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
        ),
    ];
    assert_eq!(left(&log.concat()), ["0000:3b:00 54", "0000:86:00 95"]);
}

#[test]
fn a_fatal_pcie_error_raises_when_its_outcome_is_late_and_a_success_then_ends_it() {
    let log = "[1.0] ice 0000:81:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=A\n[7.0] other\n";
    assert_eq!(left(log), ["0000:81:00.0 fatal"]);
    let outcome =
        |at, word| format!("{log}[{at}.0] pcieport 0000:80:03.1: AER: device recovery {word}");
    assert_eq!(left(&outcome(20, "successful")), [""; 0]);
    assert_eq!(
        summary(&outcome(20, "failed")),
        "PcieErrorUncorrected 0000:81:00.0!"
    );
    assert_eq!(left(&outcome(900, "successful")), ["0000:81:00.0 fatal"]);
}

#[test]
fn an_applications_xid_names_its_pod_by_the_pid_if_the_name_fits() {
    let node = Fixture::with(&[
        ("/proc/7/stat", &stat_line(7, "python3", 'S', 1, 0, 100)),
        ("/proc/7/cgroup", &format!("0::{}\n", container_path())),
        ("/proc/7/task/9/comm", "pt_main_thread\n"),
    ]);
    for (rest, is_named) in [
        ("31, pid=7, name=python3, MMU Fault", true),
        ("43, pid=7, name=pt_main_thread, Ch 00000008", true),
        ("13, pid=7, Graphics Exception", true),
        ("31, pid=7, name=earlier, MMU Fault", false),
        ("31, pid=8, name=, pid=7, name=p, MMU Fault", false),
        (
            "13, pid='<unknown>', name=<unknown>, Graphics Exception",
            false,
        ),
        // Anyone can read a condition's message.
        ("95, pid=7, name=python3, Uncontained: FBHUB", false),
    ] {
        let [mut found] = matches(xid("3b", rest)).try_into().unwrap();
        assert_eq!(found.position.arrival, Arrival::Live);
        OwnershipCheck::new(node.host.clone()).examine(&mut found);
        let pod = found.finding.subject.container.map(|it| it.pod_uid);
        assert_eq!(pod.as_deref(), is_named.then_some(UID), "{rest}");
    }
}

#[test]
fn a_driver_that_is_loaded_later_makes_the_errors_after_it_forgeable() {
    let node = Fixture::with(&[]);
    let mut check = OwnershipCheck::new(node.host.clone());
    let mut may_be_forged =
        |raw| check.may_be_forged(&crate::kernel::kmsg::parse(raw, |_| Arrival::Live).unwrap());
    assert!(!may_be_forged("3,1,1000000,-;early"));
    node.write("/sys/module/neuron/version", "2");
    assert!(may_be_forged("3,2,1200000,-;late"));
}

#[test]
fn where_a_pod_can_log_errors_they_raise_nothing_clear_nothing_and_blame_no_pod() {
    let node = Fixture::with(&[("/sys/module/neuron/version", "2")]);
    let findings = |log: String| {
        let (mut matcher, mut found) = (Matcher::new(&builtin(true).logs[0].triggers), Vec::new());
        let (mut check, mut log) = (
            OwnershipCheck::new(node.host.clone()),
            SavedLog::new(log.as_bytes()),
        );
        while let Some(record) = log.next_record().unwrap() {
            if check.may_be_forged(&record) {
                matcher.feed_forgeable(&record, &mut found);
            } else {
                matcher.feed(&record, &mut found);
            }
        }
        matcher.flush(&mut found);
        found.into_iter().map(|it| it.finding).collect::<Vec<_>>()
    };
    let (fatal, path) = (
        "ice 0000:81:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=A",
        container_path(),
    );
    let forged = findings(format!(
        "3,1,1,-;{fatal}\n3,2,2,-;I/O error, dev sda, sector 8 op 0x1:(WRITE)\n3,3,3,-;md: md0 stopped.\n\
         3,4,4,-;cgroup: fork rejected by pids controller in {path}\n\
         3,5,5,-;oom-kill:constraint=CONSTRAINT_NONE,global_oom,task_memcg={path},task=a,pid=7,uid=0\n\
         3,6,6,-;Out of memory: Killed process 7 (a) total-vm:1kB, anon-rss:1kB, file-rss:0kB\n"
    ));
    assert_eq!(
        forged.iter().map(reason).collect::<Vec<_>>(),
        [
            "PcieErrorUncorrected",
            "IOError",
            "PidLimitReached",
            "OOMKilling"
        ]
    );
    for finding in forged {
        assert_eq!(
            (finding.attribution, finding.subject.container),
            (crate::model::finding::Attribution::UNVERIFIED, None)
        );
    }
    for real in [
        format!("3,1,1,-;{fatal}\n SUBSYSTEM=pci\n"),
        format!("4,1,1,-;{}", xid("3b", "79, a")),
    ] {
        assert!(findings(real)[0].can_raise());
    }
}
