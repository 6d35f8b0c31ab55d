use std::{fs, path::Path};

use tensorferry_deployment::{Deployment, Disk, Format, Result};

use crate::{BASE, actor, assert_refused, with};

const DISK: &str = "memory = '1GiB'\ndisk = '1TiB'\ndisk_dir = 'rows'";

fn units(keys: &str) -> Result<Deployment> {
    with(&format!("[[actor]]\nkind = 'storage'\nname = 'store'\ncount = 3\n{keys}"))
}

#[test]
fn each_unit_gets_the_disk_in_a_folder_that_starts_at_the_files() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("cluster.toml");
    fs::write(&file, format!("{BASE}\n[[actor]]\nkind = 'storage'\ncount = 2\n{DISK}")).unwrap();
    let deployment = Deployment::load(file).unwrap();
    let disk = Disk { bytes: 1 << 40, dir: folder.path().join("rows"), is_scratch: false };
    assert_eq!(actor(&deployment, "storage-1").disk, Some(disk));
    assert_eq!(Deployment::parse(&deployment.to_json(), Format::Json).unwrap(), deployment);
}

#[test]
fn a_disk_that_cannot_work_is_refused() {
    for (keys, problem) in [
        ("memory = '1GiB'\ndisk = '1TiB'", "disk needs a folder"),
        ("memory = '1GiB'\ndisk_dir = 'd'", "disk_dir needs a size"),
        ("memory = '2GiB'\ndisk = '1GiB'\ndisk_dir = 'd'", "smaller than its memory of 2 GiB"),
        ("memory = '64KiB'\ndisk = '1GiB'\ndisk_dir = 'd'", "at least 256 KiB of memory"),
        ("memory = '1GiB'\ndisk = 100\ndisk_dir = 'd'", "give a size like 1TiB"),
        ("memory = '1GiB'\ndisk = '1PiB'\ndisk_dir = 'd'", "at most 64 TiB"),
        ("memory = '1GiB'\ndisk = '/nvme'\ndisk_dir = 'd'", "is not a size"),
    ] {
        assert_refused(units(keys), &["actor \"store\"", problem]);
    }
    assert_refused(with("disk = '1TiB'\ndisk_dir = 'd'"), &["disk is for storage units"]);
}

#[test]
fn the_units_of_a_single_node_share_its_disk() {
    let mut deployment = Deployment::single_node("127.0.0.1:0", 1 << 30, 4).unwrap();
    deployment.share_disk(1 << 40, Path::new("/nvme")).unwrap();
    assert_eq!(actor(&deployment, "store-3").disk.as_ref().unwrap().bytes, 1 << 38);
    assert_eq!(actor(&deployment, "controller").disk, None);
}

#[test]
fn rows_survive_a_power_cut_only_with_every_disk_a_journal_and_sync() {
    let survives = |more: &str| {
        units(&format!("{DISK}\n{more}")).unwrap().survival().map(|fault| fault.survives)
    };
    assert_eq!(survives("[cluster]\nsync = true"), [true, true, true, false, true]);
    assert_eq!(survives(""), [true, false, false, false, false]);
    assert_eq!(survives("[cluster]\nreplicas = 2"), [true, true, true, true, false]);
    let mixed = "[[actor]]\nkind = 'storage'\nnode = 'b'\nmemory = '1GiB'\n[cluster]\nsync = true";
    assert_eq!(survives(mixed), [true, false, true, false, false]);
}
