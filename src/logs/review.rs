//! Shows new rules the part of a log that has been read without them.

use std::{fs, io, os::unix::fs::FileTypeExt};

use super::{Progress, Source, pipeline::Pipeline};
use crate::{
    host::Host,
    model::{
        input::{LogBatch, Review},
        plan::{Log, LogSource},
    },
};

/// A second reader of the log, which starts as it would with no saved state.
pub struct Reviewer {
    id: u64,
    source: Box<dyn Source>,
    pub pipeline: Pipeline,
}

impl Reviewer {
    /// `reader` is the log's own pipeline, which waits meanwhile.
    pub fn new(review: &Review, reader: &Pipeline, host: &Host) -> Self {
        let mut log: Log = reader.log().clone();
        (log.triggers).retain(|trigger| review.rules.contains(&trigger.rule));
        Self {
            id: review.id,
            source: super::source(&log, None, host),
            pipeline: Pipeline::new(&log, None, host).up_to(reader),
        }
    }

    /// Reads the next few records. The pipeline is caught up after the last.
    pub fn read(&mut self) -> io::Result<()> {
        let has_more = !self.pipeline.has_read_last()
            && !self.is_pipe()
            && match self.source.read(&mut self.pipeline) {
                // The log's own reader tells whether that is a fault.
                Err(error) if error.kind() == io::ErrorKind::NotFound => false,
                progress => progress? == Progress::More,
            };
        if !has_more {
            self.pipeline.end_backlog();
        }
        Ok(())
    }

    /// A pipe gives nothing twice, and a second reader would take records from the first.
    fn is_pipe(&self) -> bool {
        matches!(&self.pipeline.log().source, LogSource::Kernel(path)
            if fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo()))
    }

    pub fn take(&mut self) -> LogBatch {
        LogBatch {
            review: Some(self.id),
            ..self.pipeline.take()
        }
    }
}
