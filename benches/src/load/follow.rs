//! Readers that keep up with a producer.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::task::unconstrained;

use super::fetch::Reader;
use super::{Shape, Target};

impl Target {
    /// Writes `batches` to partition 0, each once all the `readers` of `source` have the one before.
    /// So every batch wakes every reader. Returns the bytes of the values written.
    pub async fn follow(
        &self,
        source: &Self,
        readers: usize,
        shape: Shape,
        batches: usize,
    ) -> Result<usize> {
        let (shape, mut following) = (Shape { connections: 1, ..shape }, Vec::new());
        for _ in 0..readers {
            let reader = following.push_mut(Reader::connect(source, 1 << 20).await?);
            reader.next = reader.end;
        }
        let (mut producers, mut bytes) = (self.producers(shape).await?, 0);
        for _ in 0..batches {
            let reading = following.iter_mut().map(|reader| async move {
                while reader.read(&mut |_| {}).await? == 0 {}
                anyhow::Ok(())
            });
            let writing = self.produce_with(&mut producers, shape, Duration::MAX, 1);
            bytes += tokio::try_join!(biased; unconstrained(try_join_all(reading)), writing)?.1;
        }
        Ok(bytes)
    }
}
