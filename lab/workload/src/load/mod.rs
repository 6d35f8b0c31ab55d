//! Staged load. A [`Schedule`] says how many users run when, each worker's [`Crew`] runs its share
//! of them against a [`Target`], and the coordinator's [`Ledger`] adds up their [`Progress`].

mod crew;
mod ledger;
mod outcome;
mod plan;
mod progress;
mod schedule;

pub use crew::{Crew, Fault, RequestId, Served, Stream, Target, User};
pub use ledger::Ledger;
pub use outcome::{
    Figures, LostWorker, NodeFigures, Outcome, Second, SizeFigures, StageFigures, StreamFigures,
};
pub use plan::{HttpPlan, Operation, Plan, Secret, StorePlan, TargetPlan};
pub use progress::{Failure, Progress};
pub use schedule::{Schedule, Share, Stage};
