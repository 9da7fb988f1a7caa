//! Damage to one broker's data folder.

use std::io::IoSlice;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tidegate_storage::FakeDisk;

use crate::world::{PARTITIONS, TOPIC};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    FlippedBit,
    CutFile,
    MissingFile,
    MissingPartition,
    OldPartition,
    OldFolder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    WhileRunning,
    AfterCleanStop,
    AfterKill,
    AfterAllAreKilled,
    AfterAllLosePower,
}

pub fn draw(random: &mut Rng) -> (Harm, Moment) {
    use Harm::*;
    use Moment::*;
    let harms =
        [FlippedBit, FlippedBit, CutFile, MissingFile, MissingPartition, OldPartition, OldFolder];
    let moments = [WhileRunning, AfterCleanStop, AfterKill, AfterAllAreKilled, AfterAllLosePower];
    let harm = harms[random.usize(..harms.len())];
    // The fake disk does not let a file be replaced under an open handle. The chaos run does that.
    let first = usize::from(matches!(harm, OldPartition | OldFolder));
    (harm, moments[random.usize(first..moments.len())])
}

/// Every file under `folder`, with its size.
fn files(disk: &FakeDisk, folder: &Path) -> Vec<(PathBuf, u64)> {
    let entries = disk.shared().list(folder).unwrap_or_default().into_iter();
    let within = entries.flat_map(|entry| match entry.is_folder {
        true => files(disk, &folder.join(entry.name)),
        false => vec![(folder.join(entry.name), entry.size_bytes)],
    });
    within.collect()
}

/// Puts a folder or a file back as it is on `old`.
pub async fn restore(disk: &FakeDisk, old: &FakeDisk, folder: &Path) {
    let mut files = files(old, "/data".as_ref());
    files.retain(|(path, _)| path.starts_with(folder));
    let (disk, old) = (disk.shared(), old.shared());
    if disk.list(folder).is_ok() {
        disk.remove_folder(folder).unwrap();
    }
    for (path, _) in files {
        disk.create_folder(path.parent().unwrap()).unwrap();
        let (bytes, file) =
            (old.read_file(&path).await.unwrap().unwrap(), disk.create(&path).unwrap());
        file.write_at(&mut [IoSlice::new(&bytes)], 0).unwrap();
        file.sync().await.unwrap();
        for parent in path.ancestors().skip(1) {
            disk.sync_folder(parent).await.unwrap();
        }
    }
}

/// A folder names itself in two places, and needs a person if both are gone. So `spares_identity`
/// says which of them stays sound.
pub async fn inflict(
    harm: Harm,
    disk: &FakeDisk,
    old: &FakeDisk,
    spares_identity: bool,
    random: &mut Rng,
) {
    let partition = PathBuf::from(format!("/data/{TOPIC}-{}", random.i32(0..PARTITIONS)));
    let spared: &[_] =
        if spares_identity { &["tidegate.json", "cluster-id"] } else { &["recovery-points"] };
    let mut all = files(disk, "/data".as_ref());
    all.retain(|(path, _)| !spared.iter().chain(&["reserve"]).any(|name| path.ends_with(name)));
    if random.bool() {
        all.retain(|(path, _)| {
            let is_journal = path.starts_with("/data/journal");
            path.extension().is_some_and(|it| it == "log") || path.ends_with("log") || is_journal
        });
    }
    let Some((path, size_bytes)) = random.choice(all) else { return };
    println!("  {harm:?}: {path:?} of {size_bytes} bytes, or {partition:?}");
    match harm {
        // A higher digit there reads as a newer format, which is rightly refused.
        Harm::FlippedBit if path.ends_with("tidegate.json") => {
            drop(disk.flip_bit(&path, random.u64(200..size_bytes * 8)))
        }
        Harm::FlippedBit => {
            let mut bit = random.u64(..=size_bytes * 8);
            if path.starts_with("/data/journal") {
                // Entries are at the start of a block, and the rest of it is padding.
                bit = bit - bit % (4096 * 8) + bit % (256 * 8);
            }
            println!("  bit {} of byte {}", bit % 8, bit / 8);
            disk.flip_bit(&path, bit).unwrap()
        }
        Harm::CutFile => disk.shared().file(&path).truncate(random.u64(..=size_bytes)).unwrap(),
        Harm::MissingFile => disk.shared().remove_file(&path).unwrap(),
        Harm::MissingPartition => disk.shared().remove_folder(&partition).unwrap(),
        Harm::OldPartition => restore(disk, old, &partition).await,
        Harm::OldFolder => restore(disk, old, "/data".as_ref()).await,
    }
}
