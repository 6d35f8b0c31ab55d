//! Saving and loading checkpoints. A client leads, the controller gives or takes the
//! [`Contents`](crate::contents::Contents), and the units move the bytes.

use serde::{Deserialize, Serialize};

use crate::{change, cluster::ClusterView, limits::MIB, request, session::Stamp};

/// Encoded contents travel in parts of this size.
pub const PART_BYTES: usize = 4 * MIB;

/// Cuts the catalog. Nothing is freed until [`EndSave`], or until this sequence is settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BeginSave;
change!(BeginSave, "begin_save" => Cut);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub contents_bytes: u64,
    pub view: ClusterView,
}

/// Reads one part of a cut's encoded contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadCut {
    pub save: Stamp,
    pub offset: u64,
}
request!(ReadCut, "read_cut" => Vec<u8>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndSave {
    pub save: Stamp,
}
request!(EndSave, "end_save" => ());

/// Sends the next part of the encoded contents that a [`Load`] will use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagePart {
    pub load: Stamp,
    pub offset: u64,
    pub bytes: Vec<u8>,
}
request!(StagePart, "stage_part" => ());

/// Replaces every partition with the staged contents, whose parcels are named after open sequences
/// of the same session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub contents_bytes: u64,
}
change!(Load, "load" => ());
