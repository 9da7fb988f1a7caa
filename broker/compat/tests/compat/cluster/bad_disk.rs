//! Damage to a real broker's data folder.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Advice, fadvise};
use tidegate_compat::{Broker, Run};

/// Flips a bit as a bad device would: the page cache no longer has the page.
pub fn flip_bit(path: &Path, bit: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, bit / 8).unwrap();
    file.write_all_at(&[byte[0] ^ 1 << (bit % 8)], bit / 8).unwrap();
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
}

pub fn cut(path: &Path, size_bytes: u64) {
    File::options().write(true).open(path).unwrap().set_len(size_bytes).unwrap();
}

/// Makes `to` a copy of the folder `from`.
pub fn copy_over(from: &Path, to: &Path) {
    // A running broker may write into the folder meanwhile, so it is swapped and not emptied.
    let (new, old) = (to.with_extension("new-copy"), to.with_extension("old-copy"));
    Command::new("cp").arg("-a").arg(from).arg(&new).run().succeeds();
    if to.exists() {
        let flags = rustix::fs::RenameFlags::EXCHANGE;
        rustix::fs::renameat_with(rustix::fs::CWD, &new, rustix::fs::CWD, to, flags).unwrap();
        std::fs::rename(&new, &old).and_then(|()| std::fs::remove_dir_all(&old)).unwrap();
    } else {
        std::fs::rename(new, to).unwrap();
    }
}

/// The partition's segments, oldest first.
pub fn segments(broker: &Broker, partition: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(broker.data_dir().join(partition)).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "log"));
    paths.sort();
    paths
}

/// The value of a metric that has no labels.
pub fn metric(broker: &Broker, name: &str) -> Option<f64> {
    let text = broker.http_get("/metrics")?;
    text.lines().find_map(|line| line.strip_prefix(&format!("tidegate_{name} "))?.parse().ok())
}

/// Gives the broker a small file system, in a mount namespace of its own. Returns the path of a file
/// that would fill it.
#[cfg(target_os = "linux")]
pub fn restart_on_small_disk(broker: &mut Broker) -> PathBuf {
    restart_with_small_folder(broker, "data").join("filler")
}

/// Returns the path by which this process reaches the folder.
#[cfg(target_os = "linux")]
pub fn restart_with_small_folder(broker: &mut Broker, name: &str) -> PathBuf {
    let mount = r#"mkdir "$0" && mount -t tmpfs -o size=128m small "$0" && exec "$@""#;
    let arguments = ["--map-root-user", "--mount", "sh", "-c", mount, name];
    broker.restart_under(Command::new("unshare").args(arguments));
    format!("/proc/{}/cwd/{name}", broker.process().id()).into()
}
