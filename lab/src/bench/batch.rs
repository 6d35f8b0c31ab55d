//! One batch of tensors, or a sweep of them, put and got in a few passes.

mod measure;
mod messages;
mod result;
mod trials;

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::{Value, json};
use tensorferry_protocol::DType;
use tensorferry_workload::{BenchmarkResult, progress};

use self::messages::TrialBatch;
pub use self::{
    messages::{GetTrial, PutTrial},
    trials::BatchTrials,
};
use super::{
    cluster::MemoryNeed,
    driver::Driver,
    findings::{Findings, Transports, metric_prefix, transports_setting},
};

#[derive(Args)]
#[command(next_help_heading = "One batch (the default)")]
pub struct BatchArguments {
    /// Rows in the batch
    #[arg(long, default_value_t = 1024, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rows: u64,
    /// Elements in each cell
    #[arg(long, default_value_t = 8192, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    cols: u64,
    /// Fields in each row
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    fields: u64,
    /// The type of the elements, such as f32, bf16 or i64
    #[arg(long, default_value = "f32")]
    dtype: DType,
    /// Vary the rows' lengths from half of --cols to all of it
    #[arg(long)]
    ragged: bool,
    /// Steady passes, after the first, cold one. p90 takes 10, and p99 takes 100
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    repeats: u64,
    /// Run square tensors from 5,000 to 40,000 a side in f16, f32 and f64
    #[arg(long, conflicts_with_all = ["rows", "cols", "fields", "dtype", "ragged"])]
    sweep: bool,
}

pub struct BatchPlan {
    batches: Vec<TrialBatch>,
    repeats: u64,
    transports: Transports,
    /// Runs match in `history` when this is equal, so it has nothing that varies by itself.
    config: Value,
}

impl BatchArguments {
    pub fn plan(&self, transports: Transports) -> Result<BatchPlan> {
        let Self { rows, cols, fields, dtype, ragged, repeats, sweep } = *self;
        let mut batches = vec![TrialBatch { rows, cols, fields, dtype, ragged }];
        let mut config = json!({
            "rows": rows, "cols": cols, "fields": fields, "dtype": dtype.name(), "ragged": ragged,
        });
        if sweep {
            let square = |dtype, side| TrialBatch {
                rows: side,
                cols: side,
                fields: 1,
                dtype,
                ragged: false,
            };
            let sizes = |dtype| (1..=8).map(move |step| square(dtype, step * 5000));
            batches = [DType::F16, DType::F32, DType::F64].into_iter().flat_map(sizes).collect();
            config = json!({"sweep": true});
        }
        batches.iter().try_for_each(TrialBatch::check)?;
        config["repeats"] = repeats.into();
        config["transport"] = transports_setting(&transports);
        Ok(BatchPlan { batches, repeats, transports, config })
    }
}

impl BatchPlan {
    pub fn memory_needs(&self) -> Vec<MemoryNeed> {
        self.batches.iter().map(measure::memory_need).collect()
    }

    pub async fn measure(&self, driver: &Driver<'_>) -> Result<BenchmarkResult> {
        let passes = self.repeats.saturating_add(1);
        let cases = (self.batches.len() * self.transports.len()) as u64;
        let bar = progress::bar("bench", cases.saturating_mul(passes));
        let measure = async |batch: TrialBatch, transport| {
            bar.set_message(batch.to_string());
            let end = bar.position().saturating_add(passes);
            let measured =
                measure::measure(driver, batch, transport, self.repeats, || bar.inc(1)).await;
            bar.set_position(end);
            measured
        };
        let findings = Findings::gather(&self.transports, &self.batches, measure).await?;
        let mut result = BenchmarkResult::new("bench", &self.config);
        for measured in &findings.measured {
            let mut prefix = metric_prefix(&self.transports, measured.transport);
            if self.batches.len() > 1 {
                prefix += &format!("{}_{}_", measured.batch.dtype, measured.batch.rows);
            }
            result = result::add_metrics(result, &prefix, measured);
        }
        let cases = Vec::from_iter(findings.measured.iter().map(result::case_document));
        let mismatches = findings.measured.iter().filter_map(|it| it.mismatch.clone());
        Ok(findings.conclude(result.member("cases", cases), mismatches.collect()))
    }
}
