//! `put_from` and `get_into`: one cell of bytes for each key, in any number of raw buffers.

use std::iter;

use bytes::Bytes;
use pyo3::{prelude::*, types::PyList};
use tensorferry::{CellType, Client, Column, DType, Query, Result, Rows, Scatter};
use tensorferry_memory::{Access, AccessCheck, Pool, Target};

use crate::{
    arguments::{Argument, list_of},
    borrowed::BorrowedBuffers,
    error::invalid,
    regions::{Place, Regions},
    staging::Staging,
};

/// A number, or a list of numbers, for each key.
#[derive(Default)]
struct PerKey {
    numbers: Vec<usize>,
    /// How many of them each key has.
    counts: Vec<usize>,
}

impl PerKey {
    fn from_python(name: &str, values: &Argument<'_>, keys: &[String]) -> PyResult<Self> {
        let rule = format!("{name} must have a whole number, or a list of them, for each key");
        let mut all = Self::default();
        for value in list_of::<Argument<'_>>(values, &rule)? {
            let before = all.numbers.len();
            // A failed conversion costs an exception, which the usual list is spared.
            match (!value.is_instance_of::<PyList>()).then(|| value.extract::<usize>()) {
                Some(Ok(number)) => all.numbers.push(number),
                _ => all.numbers.extend(list_of::<usize>(&value, &rule)?),
            }
            all.counts.push(all.numbers.len() - before);
        }
        if all.counts.len() != keys.len() {
            return Err(invalid(format!("{} keys have {} {name}", keys.len(), all.counts.len())));
        }
        Ok(all)
    }

    /// Reads numbers that go one to each of these addresses.
    fn matching(&self, name: &str, values: &Argument<'_>, keys: &[String]) -> PyResult<Self> {
        let other = Self::from_python(name, values, keys)?;
        match iter::zip(&self.counts, &other.counts).zip(keys).find(|((one, two), _)| one != two) {
            Some(((addresses, count), key)) => {
                Err(invalid(format!("key {key:?} has {addresses} addresses and {count} {name}")))
            }
            None => Ok(other),
        }
    }

    fn each(&self) -> impl Iterator<Item = &[usize]> {
        let mut rest = &self.numbers[..];
        self.counts.iter().map(move |&count| rest.split_off(..count).expect("the counts add up"))
    }
}

/// The arguments that say where each key's bytes lie.
pub struct Spans {
    addresses: PerKey,
    sizes: PerKey,
    /// Where in its cell each buffer's bytes start, if not back to back.
    offsets: Option<PerKey>,
}

/// The buffers of one call. Those on a GPU are empty here, until `staging` stands in for them.
pub struct Buffers<B> {
    spans: Spans,
    on_host: Vec<B>,
    staging: Staging,
}

impl Spans {
    pub fn from_python(
        keys: &[String],
        addresses: &Argument<'_>,
        sizes: &Argument<'_>,
        offsets: Option<&Argument<'_>>,
    ) -> PyResult<Self> {
        let addresses = PerKey::from_python("addresses", addresses, keys)?;
        let sizes = addresses.matching("sizes", sizes, keys)?;
        let offsets = offsets.map(|it| addresses.matching("offsets", it, keys)).transpose()?;
        Ok(Self { addresses, sizes, offsets })
    }

    pub fn sources(self, regions: &Regions, lent: &BorrowedBuffers) -> Result<Buffers<Bytes>> {
        self.borrow(regions, lent, Access::Read, BorrowedBuffers::source)
    }

    pub fn targets(self, regions: &Regions, lent: &BorrowedBuffers) -> Result<Buffers<Target>> {
        self.borrow(regions, lent, Access::Write, BorrowedBuffers::target)
    }

    fn borrow<B>(
        self,
        regions: &Regions,
        borrowed: &BorrowedBuffers,
        access: Access,
        host_buffer: fn(&BorrowedBuffers, usize, usize) -> Result<B>,
    ) -> Result<Buffers<B>> {
        let (mut check, mut staging) = (AccessCheck::default(), Staging::default());
        let mut on_host = Vec::with_capacity(self.sizes.numbers.len());
        for (&address, &size) in iter::zip(&self.addresses.numbers, &self.sizes.numbers) {
            on_host.push(match regions.place(&mut check, (address, size), access)? {
                Place::Host => host_buffer(borrowed, address, size)?,
                Place::Device(device) => {
                    staging.add(on_host.len(), borrowed.on_device(device, address..address + size));
                    host_buffer(borrowed, 0, 0)?
                }
            });
        }
        Ok(Buffers { spans: self, on_host, staging })
    }

    fn scatter(&self, targets: Vec<Target>) -> Scatter<Target> {
        let (mut scatter, mut targets) = (Scatter::new(), targets.into_iter());
        match &self.offsets {
            Some(offsets) => offsets.each().for_each(|offsets| {
                scatter.push_ranges(offsets.iter().map(|&at| at as u64).zip(&mut targets));
            }),
            None => self.sizes.counts.iter().for_each(|&count| {
                scatter.push_row(targets.by_ref().take(count));
            }),
        }
        scatter
    }

    /// How many bytes each buffer was given by a get of cells of these sizes.
    fn filled(&self, cells: &[Option<u64>], too_large: &[usize]) -> Vec<usize> {
        let mut filled = Vec::with_capacity(self.sizes.numbers.len());
        for (position, (sizes, cell)) in self.sizes.each().zip(cells).enumerate() {
            let mut left = match cell.filter(|_| too_large.binary_search(&position).is_err()) {
                Some(_) if self.offsets.is_some() => usize::MAX,
                cell => cell.unwrap_or(0) as usize,
            };
            for &size in sizes {
                filled.push(size.min(left));
                left = left.saturating_sub(size);
            }
        }
        filled
    }
}

impl Buffers<Bytes> {
    pub async fn into_column(mut self, pool: &Pool) -> Result<Column> {
        self.staging.download(pool, &mut self.on_host).await?;
        let cell = |sizes: &[usize]| {
            let bytes = sizes.iter().copied().fold(0, usize::saturating_add);
            (1, CellType::tensor(DType::U8, [bytes as u64]))
        };
        Column::from_runs(self.spans.sizes.each().map(cell), self.on_host)
    }
}

impl Buffers<Target> {
    /// Gives each cell's size, or None for a row that `query` skips.
    pub async fn fill(
        self,
        client: &Client,
        pool: &Pool,
        partition: &str,
        query: Query,
    ) -> Result<Vec<Option<u64>>> {
        let Self { spans, mut on_host, staging } = self;
        staging.substitute(pool, &mut on_host)?;
        let (rows, targets) = client.get_scattered(partition, query, spans.scatter(on_host)).await;
        let rows = rows?;
        let cells = cell_sizes(&rows, spans.sizes.counts.len());
        if !staging.is_empty() {
            staging.upload(targets, &spans.filled(&cells, rows.too_large())).await?;
        }
        Ok(cells)
    }
}

fn cell_sizes(rows: &Rows<()>, keys: usize) -> Vec<Option<u64>> {
    let runs = rows.fields().flat_map(|(_, column)| column.runs());
    let mut found =
        runs.flat_map(|(rows, cell_type)| iter::repeat_n(cell_type.bytes(), *rows as usize));
    let mut missing = rows.skipped().iter().peekable();
    let size = |position| match missing.next_if_eq(&&position) {
        Some(_) => None,
        None => found.next(),
    };
    (0..keys).map(size).collect()
}
