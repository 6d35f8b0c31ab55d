//! Writes two samples, adds a field to them, and reads them back.
//!
//! `cargo run --example round_trip` uses a cluster of its own, or the one at `TENSORFERRY_ADDRESS`.

use tensorferry::{Batch, Client, Column, DType, LocalCluster, Query};

#[tokio::main(flavor = "current_thread")]
async fn main() -> tensorferry::Result<()> {
    let own;
    let client = match std::env::var("TENSORFERRY_ADDRESS") {
        Ok(address) => Client::connect(&address).await?,
        Err(_) => {
            own = LocalCluster::start(64 << 20)?;
            Client::connect(own.address()).await?
        }
    };

    let tokens = [101, 7592, 102, 101, 2088, 999, 2003, 102].map(i32::to_ne_bytes).concat();
    let tokens = Column::ragged(DType::I32, [[3], [5]], tokens)?;
    client.put_from("example", Batch::with_keys(["short", "long"]).field("tokens", tokens)).await?;

    let rewards = Column::dense(DType::F32, &[2], [0.25, 1.0].map(f32::to_ne_bytes).concat())?;
    client
        .put_from("example", Batch::with_keys(["short", "long"]).field("reward", rewards))
        .await?;

    let rows = client.get("example", Query::keys(["long", "short"])).await?;
    for (name, column) in rows.fields() {
        for (id, cell) in rows.ids().iter().zip(column.cells()) {
            println!("row {id}, {name}: shape {:?}, {} bytes", cell.shape(), cell.bytes().len());
        }
    }
    client.clear_partition("example").await?;
    Ok(())
}
