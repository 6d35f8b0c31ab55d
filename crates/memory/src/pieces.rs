//! Lists of buffers, treated as one run of bytes.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;

use crate::Target;

/// A run of bytes that can be cut without copying.
pub trait Piece {
    fn bytes(&self) -> usize;
    fn cut_front(&mut self, bytes: usize) -> Self;
}

impl Piece for Bytes {
    fn bytes(&self) -> usize {
        self.len()
    }

    fn cut_front(&mut self, bytes: usize) -> Self {
        self.split_to(bytes)
    }
}

impl Piece for Target {
    fn bytes(&self) -> usize {
        self.len()
    }

    fn cut_front(&mut self, bytes: usize) -> Self {
        self.split_to(bytes)
    }
}

impl Piece for Range<u64> {
    fn bytes(&self) -> usize {
        self.end.saturating_sub(self.start) as usize
    }

    fn cut_front(&mut self, bytes: usize) -> Self {
        self.start += bytes as u64;
        self.start - bytes as u64..self.start
    }
}

pub fn total_bytes<P: Piece>(pieces: &[P]) -> usize {
    pieces.iter().map(Piece::bytes).sum()
}

/// Hands out a list's bytes from the front.
pub struct Pieces<P>(VecDeque<P>);

impl<P: Piece> Pieces<P> {
    pub fn new(mut pieces: Vec<P>) -> Self {
        pieces.retain(|piece| piece.bytes() > 0);
        Self(pieces.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next `bytes`, or all that is left.
    pub fn take(&mut self, bytes: usize) -> Vec<P> {
        let mut taken = Vec::new();
        self.take_into(bytes, &mut taken);
        taken
    }

    pub fn take_into(&mut self, mut bytes: usize, taken: &mut Vec<P>) {
        while bytes > 0
            && let Some(front) = self.0.front_mut()
        {
            if front.bytes() > bytes {
                return taken.push(front.cut_front(bytes));
            }
            bytes -= front.bytes();
            taken.extend(self.0.pop_front());
        }
    }
}
