//! Percentiles within 1%, in memory that depends only on the range of the values.
//!
//! A firmware may have thousands of these, so buckets exist only for the octaves that have been seen.

use std::ops::RangeInclusive;

use serde::Serialize;

use crate::model::{Model, Moment};

/// An octave has 64 buckets, so the middle of one is within 0.8% of anything in it.
const PRECISION: u32 = 6;
const OCTAVE: usize = 1 << PRECISION;

/// How a quantity is distributed.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: Vec<u64>,
    first_bucket: usize,
    sum: u64,
    max: u64,
    max_at: Moment,
}

/// The figures of a [`Histogram`]. They are all absent when it has no samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[allow(missing_docs)]
pub struct Summary {
    /// Absent where the samples were not recorded.
    pub count: Option<u64>,
    pub mean: Option<u64>,
    pub p50: Option<u64>,
    pub p99: Option<u64>,
    pub p999: Option<u64>,
    pub max: Option<u64>,
    pub max_at: Option<Moment>,
}

#[inline(always)]
fn bucket_of(value: u64) -> usize {
    let shift = (value | OCTAVE as u64).ilog2() - PRECISION;
    shift as usize * OCTAVE + (value >> shift) as usize
}

fn values_in(bucket: usize) -> RangeInclusive<u64> {
    let shift = (bucket / OCTAVE).saturating_sub(1);
    let first = ((bucket - shift * OCTAVE) as u64) << shift;
    first..=first + ((1 << shift) - 1)
}

impl Histogram {
    /// Adds a sample, taken at the model's present moment.
    #[inline(always)]
    pub fn record(&mut self, value: u64, model: &Model) {
        self.record_at(value, || model.moment());
    }

    /// Adds a sample. `moment` is asked only if it is the greatest so far.
    #[inline(always)]
    pub fn record_at(&mut self, value: u64, moment: impl FnOnce() -> Moment) {
        let bucket = bucket_of(value);
        if value > self.max || self.counts.is_empty() {
            (self.max, self.max_at) = (value, moment());
        }
        self.sum = self.sum.saturating_add(value);
        match self.counts.get_mut(bucket.wrapping_sub(self.first_bucket)) {
            Some(count) => *count += 1,
            None => *self.widen_to(bucket) += 1,
        }
    }

    #[cold]
    fn widen_to(&mut self, bucket: usize) -> &mut u64 {
        let octave = bucket / OCTAVE * OCTAVE;
        if self.counts.is_empty() {
            self.first_bucket = octave;
        }
        let first = self.first_bucket.min(octave);
        let end = (self.first_bucket + self.counts.len()).max(octave + OCTAVE);
        let mut counts = vec![0; end - first];
        counts[self.first_bucket - first..][..self.counts.len()].copy_from_slice(&self.counts);
        (self.counts, self.first_bucket) = (counts, first);
        &mut self.counts[bucket - first]
    }

    /// Adds the samples of `other`.
    pub fn merge(&mut self, other: &Self) {
        if other.max() > self.max() {
            (self.max, self.max_at) = (other.max, other.max_at);
        }
        self.sum = self.sum.saturating_add(other.sum);
        for (values, count) in other.buckets() {
            let bucket = bucket_of(*values.start());
            match self.counts.get_mut(bucket.wrapping_sub(self.first_bucket)) {
                Some(ours) => *ours += count,
                None => *self.widen_to(bucket) += count,
            }
        }
    }

    /// How many samples it has.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their sum.
    pub fn total(&self) -> u64 {
        self.sum
    }

    /// The greatest of them, exactly.
    #[inline(always)]
    pub fn max(&self) -> Option<u64> {
        (!self.counts.is_empty()).then_some(self.max)
    }

    /// The least sample that `percent` of them do not exceed.
    pub fn percentile(&self, percent: f64) -> Option<u64> {
        let count = self.count();
        let millionths = (percent * 1e4).round() as u128;
        let rank = (u128::from(count) * millionths).div_ceil(1_000_000) as u64;
        if rank >= count || self.max.checked_mul(count) == Some(self.sum) {
            return self.max();
        }
        let mut below = 0;
        let (values, _) = self.buckets().find(|(_, count)| {
            below += count;
            below >= rank
        })?;
        Some(values.start().midpoint(*values.end()).min(self.max))
    }

    /// The buckets that have samples, lowest first, with how many each has.
    pub fn buckets(&self) -> impl Iterator<Item = (RangeInclusive<u64>, u64)> {
        (self.counts.iter().zip(self.first_bucket..))
            .filter(|(count, _)| **count > 0)
            .map(|(&count, bucket)| (values_in(bucket), count))
    }

    /// Its usual figures.
    pub fn summary(&self) -> Summary {
        let count = self.count();
        Summary {
            count: Some(count),
            mean: self.sum.checked_div(count),
            p50: self.percentile(50.0),
            p99: self.percentile(99.0),
            p999: self.percentile(99.9),
            max: self.max(),
            max_at: self.max().map(|_| self.max_at),
        }
    }
}
