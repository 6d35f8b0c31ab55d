//! Facts about the host that this process runs on.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use tensorferry_protocol::{HostId, random_id};

pub fn host_id() -> HostId {
    let boot = fs::read("/proc/sys/kernel/random/boot_id");
    let (Ok(boot), Ok(network)) = (boot, fs::read_link("/proc/thread-self/ns/net")) else {
        return HostId(random_id());
    };
    let mut hasher = DefaultHasher::new();
    (boot, network).hash(&mut hasher);
    HostId(hasher.finish())
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// What the machine has, or what its container allows if that is less.
pub fn total_memory_bytes() -> u64 {
    let limits = control_groups().into_iter().map(|(limit, _)| limit);
    limits.fold(meminfo("MemTotal:"), u64::min)
}

/// What could be used now without pushing anything else out.
pub fn available_memory_bytes() -> u64 {
    let room = control_groups().into_iter().map(|(limit, used)| limit.saturating_sub(used));
    room.fold(meminfo("MemAvailable:"), u64::min)
}

fn meminfo(name: &str) -> u64 {
    statistic(Path::new("/proc/meminfo"), name).map_or(u64::MAX, |kibibytes| kibibytes << 10)
}

fn statistic(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let mut words = text.split_whitespace().skip_while(|&word| word != name);
    words.nth(1)?.parse().ok()
}

/// The limit and the use of each control group above this process that has a memory limit.
fn control_groups() -> Vec<(u64, u64)> {
    let number = |file: &Path| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok();
    let mut found = Vec::new();
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let (root, limit, used, cache, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => {
                ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file", group)
            }
            [_, "memory", group] => (
                "/sys/fs/cgroup/memory",
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                "total_inactive_file",
                group,
            ),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = Path::new(root).join(group);
            if let (Some(limit), Some(used)) =
                (number(&folder.join(limit)), number(&folder.join(used)))
            {
                let reclaimable = statistic(&folder.join("memory.stat"), cache).unwrap_or(0);
                found.push((limit, used.saturating_sub(reclaimable)));
            }
        }
    }
    found
}
