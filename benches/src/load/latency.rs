//! The time from send to delivery, at a steady rate.

use std::time::{Duration, Instant};

use anyhow::Result;
use tidegate_protocol::Timestamp;
use tidegate_protocol::records::{Batch, BatchBuilder, Compression, Records};

use super::Target;
use super::fetch::Reader;
use super::produce::Producer;

impl Target {
    /// Sends five records each millisecond, and returns the 99th percentile of the time from when a
    /// record was due until a consumer had it. Records that are late go in one batch.
    pub async fn latency_p99(&self, length: Duration) -> Result<Duration> {
        const PER_TICK: usize = 5;
        let mut reader = Reader::connect(self, 1 << 20).await?;
        let mut producer = Producer::connect(self, 0).await?;
        reader.next = reader.end;
        let (ticks, started, mut delays) =
            (length.as_millis() as usize, Instant::now(), Vec::new());
        let producing = async {
            let mut sent = 0;
            while sent < ticks {
                tokio::time::sleep_until((started + Duration::from_millis(sent as u64)).into())
                    .await;
                let (now, mut builder) = (started.elapsed(), BatchBuilder::new(Compression::None));
                let due = (now.as_millis() as usize + 1).clamp(sent + 1, (sent + 100).min(ticks));
                for tick in sent..due {
                    // The timer may fire up to two ticks late. That is not the broker's delay, so
                    // it is not counted.
                    let stamp = now.min(Duration::from_millis(tick as u64 + 2)).as_nanos() as u64;
                    (0..PER_TICK).for_each(|_| {
                        builder.push(
                            Timestamp(tidegate_compat::now_ms()),
                            Some(&stamp.to_be_bytes()),
                            Some(&[7; 1000]),
                            &[],
                        )
                    });
                }
                producer.send(&Batch::parse(&builder.finish())?, [0]).await?;
                sent = due;
            }
            producer.await_replies(0).await
        };
        let consuming = async {
            while delays.len() < ticks * PER_TICK {
                let mut note = |batch: Batch<'_>| {
                    let stamps = Records::new(batch.payload())
                        .flatten()
                        .filter_map(|record| record.key?.try_into().ok());
                    delays.extend(stamps.map(|stamp| {
                        started.elapsed() - Duration::from_nanos(u64::from_be_bytes(stamp))
                    }));
                };
                reader.read(&mut note).await?;
            }
            Ok(())
        };
        tokio::try_join!(producing, consuming)?;
        delays.sort();
        Ok(delays[delays.len() * 99 / 100])
    }
}
