//! Percentiles within 1%, in memory that depends only on the range of the values.
//!
//! A firmware may have thousands of these, so buckets exist only for the octaves that have been seen,
//! and a sample touches one byte: with wider counts, cache misses take half of the decoding time.

use std::iter::repeat;
use std::ops::RangeInclusive;

use serde::Serialize;

use crate::model::{Model, Moment};

/// An octave has 64 buckets, so the middle of one is within 0.8% of anything in it.
const PRECISION: u32 = 6;
const OCTAVE: usize = 1 << PRECISION;

/// How a quantity is distributed.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// The low byte of each bucket's count.
    counts: Vec<u8>,
    /// The rest of each count. It ends after the last that is not zero.
    carries: Vec<u64>,
    samples: u64,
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
        if (value > self.max) | (self.samples == 0) {
            std::hint::cold_path();
            (self.max, self.max_at) = (value, moment());
        }
        self.sum = self.sum.saturating_add(value);
        self.samples += 1;
        match self.counts.get_mut(bucket.wrapping_sub(self.first_bucket)) {
            Some(count) if *count < u8::MAX => *count += 1,
            _ => self.add(bucket, 1),
        }
    }

    #[cold]
    fn add(&mut self, bucket: usize, count: u64) {
        let octave = bucket / OCTAVE * OCTAVE;
        if self.counts.is_empty() {
            self.first_bucket = octave;
        } else if let Some(below @ 1..) = self.first_bucket.checked_sub(octave) {
            self.counts = [&vec![0; below], &self.counts[..]].concat();
            if !self.carries.is_empty() {
                self.carries = [&vec![0; below], &self.carries[..]].concat();
            }
            self.first_bucket = octave;
        }
        let (index, end) = (
            bucket - self.first_bucket,
            octave + OCTAVE - self.first_bucket,
        );
        self.counts.resize(self.counts.len().max(end), 0);
        let sum = u64::from(self.counts[index]) + count;
        self.counts[index] = sum as u8;
        if sum > u8::MAX.into() {
            self.carries.resize(self.carries.len().max(index + 1), 0);
            self.carries[index] += sum >> u8::BITS;
        }
    }

    /// Adds the samples of `other`.
    pub fn merge(&mut self, other: &Self) {
        if other.max() > self.max() {
            (self.max, self.max_at) = (other.max, other.max_at);
        }
        self.sum = self.sum.saturating_add(other.sum);
        self.samples += other.samples;
        for (values, count) in other.buckets() {
            self.add(bucket_of(*values.start()), count);
        }
    }

    /// How many samples it has.
    pub fn count(&self) -> u64 {
        self.samples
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
        let carries = self.carries.iter().chain(repeat(&0));
        let counts = (self.counts.iter().zip(carries))
            .map(|(&low, carry)| carry << u8::BITS | u64::from(low));
        (counts.zip(self.first_bucket..))
            .filter(|&(count, _)| count > 0)
            .map(|(count, bucket)| (values_in(bucket), count))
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
