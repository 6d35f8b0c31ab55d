use std::{fs, path::Path};

use tensorferry_protocol::{ErrorKind, Placement, cluster::ClusterView};
use tensorferry_stored::partitions::PartitionsSnapshot;

use crate::{
    Draft, Layout, Opened,
    folder::{self, MANIFEST},
};

fn save(folder: &Path, metadata: &str) {
    let view = ClusterView {
        version: 1,
        placement: Placement::Spread,
        replicas: 1,
        sync: false,
        units: vec![],
    };
    let layout = Layout::new(PartitionsSnapshot::default(), &view, &[]).unwrap();
    Draft::begin(folder, metadata.into()).unwrap().publish(&layout, &[]).unwrap();
}

fn metadata(folder: &Path) -> Result<String, ErrorKind> {
    Opened::open(folder).map(|(opened, _)| opened.summary().metadata.clone()).map_err(|e| e.kind())
}

#[test]
fn a_folder_that_is_not_a_checkpoint_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let theirs = folder.path().join("generation-0000000000000001");
    fs::create_dir(&theirs).unwrap();
    assert_eq!(
        Draft::begin(folder.path(), "".into()).err().unwrap().kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(metadata(folder.path()), Err(ErrorKind::InvalidInput));
    assert!(theirs.exists() && fs::read_dir(folder.path()).unwrap().count() == 1);
}

#[test]
fn a_save_removes_only_its_own_files_and_follows_no_link() {
    let [folder, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    save(folder.path(), "old");
    let old = folder::generation_path(Opened::open(folder.path()).unwrap().0.generation());
    let theirs =
        [folder.path().join("model.pt"), old.join("notes"), outside.path().join("data-0.bin")];
    theirs.iter().for_each(|path| fs::write(path, "mine").unwrap());
    std::os::unix::fs::symlink(&outside, folder.path().join("generation-0000000000000001"))
        .unwrap();
    save(folder.path(), "new");
    assert_eq!(metadata(folder.path()), Ok("new".into()));
    assert!(theirs.iter().all(|path| path.exists()) && !old.join(folder::CATALOG).exists());
}

#[test]
fn a_save_excludes_other_saves_and_loads_and_leaves_nothing_if_dropped() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), "old");
    let draft = Draft::begin(folder.path(), "new".into()).unwrap();
    assert_eq!(Draft::begin(folder.path(), "".into()).err().unwrap().kind(), ErrorKind::Conflict);
    assert_eq!(metadata(folder.path()), Err(ErrorKind::Conflict));
    drop(draft);
    assert_eq!(metadata(folder.path()), Ok("old".into()));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn a_manifest_survives_an_editor_but_not_an_edit() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), "step 7");
    let path = folder.path().join(MANIFEST);
    let text = fs::read_to_string(&path).unwrap();
    let edits = [
        (format!("\u{feff}{}", text.replace('\n', "\r\n")), Ok("step 7".into())),
        (text.replace("step 7", "step 8"), Err(ErrorKind::Damaged)),
        (text[..text.len() / 2].into(), Err(ErrorKind::Damaged)),
        (text.replace("\"format\": ", "\"format\": 9"), Err(ErrorKind::InvalidInput)),
    ];
    for (edited, expected) in edits {
        fs::write(&path, edited).unwrap();
        assert_eq!(metadata(folder.path()), expected);
    }
}
