mod rig;
mod room;
mod rows;
mod sessions;
