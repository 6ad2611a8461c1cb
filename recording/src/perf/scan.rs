//! The one pass over all records of a perf.data.

use super::{
    Defect, Event, compressed,
    event::Events,
    features::Features,
    header,
    history::Log,
    join::Payload,
    kernel::records::{self as kernel_records, KSYMBOL, TEXT_POKE},
    settings::PtInfo,
    stream::{Payloads, Source},
};
use crate::{
    Error, Timebase,
    fields::{Fields, index},
    files::evict_passed,
    record::{AUX_PARTIAL, AUX_TRUNCATED, Body, Header, Record},
};
use libipt::Bytes;
use std::ops::{Range, RangeInclusive};

/// The record types that [`Record`] does not cover. Those from 64 on are perf's own.
mod kind {
    pub(super) const SAMPLE: u32 = 9;
    pub(super) const ATTR: u32 = 64;
    pub(super) const TRACING_DATA: u32 = 66;
    pub(super) const BUILD_ID: u32 = 67;
    pub(super) const ID_INDEX: u32 = 69;
    pub(super) const AUXTRACE_INFO: u32 = 70;
    pub(super) const AUXTRACE: u32 = 71;
    pub(super) const TIME_CONV: u32 = 79;
    pub(super) const FEATURE: u32 = 80;
    pub(super) const COMPRESSED: u32 = 81;
    pub(super) const COMPRESSED2: u32 = 83;
}

/// A CPU, process or thread id, unless it is perf's -1 for "none".
pub(super) fn known(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}

/// All that the records say.
#[derive(Default)]
pub(super) struct Scan {
    pub(super) storage: Vec<Bytes>,
    pub(super) events: Events,
    pub(super) features: Features,
    pub(super) pt_info: Option<PtInfo>,
    pub(super) timebase: Option<Timebase>,
    pub(super) time_span: Option<RangeInclusive<u64>>,
    /// The first and the last TSC at which perf collected trace, with all 64 bits.
    references: Option<RangeInclusive<u64>>,
    pub(super) payloads: Payloads,
    pub(super) log: Log,
    pub(super) kernel_log: kernel_records::Log,
    pub(super) defects: Vec<Defect>,
    compressed: Vec<compressed::Slice>,
    bad_records: u64,
    lost_records: u64,
}

/// Why a run of records ended early.
enum Stop {
    /// The record at this offset runs past the end.
    Cut(u64),
    /// The record at this offset has an impossible header.
    Damaged(u64),
}

impl Scan {
    pub(super) fn of(file: Bytes) -> Result<Self, Error> {
        let mut scan = Self::default();
        let layout = header::read(&file, &mut scan.events, &mut scan.features)?;
        scan.defects.extend(layout.defect);
        let ends_file = layout.records.end == file.len();
        match scan.read_records(&file, layout.records)? {
            Some(Stop::Cut(_)) if ends_file && layout.defect.is_some() => {}
            Some(Stop::Cut(_)) if ends_file => {
                scan.defects.push(Defect::Truncated { offset: file.len() as u64 });
            }
            Some(Stop::Cut(offset) | Stop::Damaged(offset)) => {
                scan.defects.push(Defect::Damaged { offset });
            }
            None => {}
        }
        scan.storage.push(file);

        let slices = std::mem::take(&mut scan.compressed);
        if let Some(&(last, _)) = slices.last() {
            let (records, damage) = compressed::unpack(&slices)?;
            let stop = scan.read_records(&records, 0..records.len())?;
            if scan.defects.is_empty() {
                let offset = damage.or(stop.map(|_| last));
                scan.defects.extend(offset.map(|offset| Defect::Damaged { offset }));
            }
            scan.storage.push(records);
        }
        scan.defects.extend(Defect::of_records(scan.bad_records, scan.lost_records));
        Ok(scan)
    }

    pub(super) fn why_no_trace(&self, events: &[Event]) -> Error {
        // perf describes the trace before it writes any record of the kernel's.
        let offset = self.defects.iter().find_map(|defect| match *defect {
            Defect::Truncated { offset }
            | Defect::Unfinished { offset }
            | Defect::Damaged { offset } => Some(offset),
            _ => None,
        });
        match offset.filter(|_| self.time_span.is_none()) {
            Some(offset) => Error::Damaged { offset, reason: "no trace comes before that" },
            None => Error::NoIntelPt { events: events.iter().map(|e| e.name.clone()).collect() },
        }
    }

    fn read_records(&mut self, file: &Bytes, range: Range<usize>) -> Result<Option<Stop>, Error> {
        let (file, mut at) = (file.slice(..range.end), range.start);
        while at < file.len() {
            let rest = &file[at..];
            let Some(header) = Header::read(&mut Fields(rest)) else {
                return Ok(Some(Stop::Cut(at as u64)));
            };
            if header.size < Header::SIZE {
                return Ok(Some(Stop::Damaged(at as u64)));
            }
            let Some(record) = rest.get(..header.size.into()) else {
                return Ok(Some(Stop::Cut(at as u64)));
            };
            // Two kinds of record are followed by bytes that their size does not count.
            let mut body = Fields::at(record, Header::SIZE.into());
            let attached = match header.kind {
                kind::AUXTRACE => body.u64(),
                kind::TRACING_DATA => body.u32().map(u64::from),
                _ => None,
            };
            let end = (at + record.len()).saturating_add(index(attached.unwrap_or(0)));
            let understood = self.read_record(header, record, &file, at..end)?;
            self.bad_records += u64::from(understood.is_none());
            if end > file.len() {
                return Ok(Some(Stop::Cut(at as u64)));
            }
            evict_passed(&file, at..end);
            at = end;
        }
        Ok(None)
    }

    /// `place` is where the record and what is attached to it lie in `file`. `None` if the record
    /// makes no sense.
    fn read_record(
        &mut self,
        header: Header,
        record: &[u8],
        file: &Bytes,
        place: Range<usize>,
    ) -> Result<Option<()>, Error> {
        let mut body = Fields::at(record, Header::SIZE.into());
        let (offset, whole) = (place.start as u64, || file.slice(place.clone()));
        Ok(match header.kind {
            kind::SAMPLE => self.read_sample(record, whole),
            ..kind::ATTR => return self.read_sideband(record),
            kind::ATTR => {
                let size = Fields::at(body.0, 4).u32();
                let attribute = size.and_then(|size| body.bytes(size.into()));
                attribute.map(|attribute| self.events.add(attribute, body.0)).transpose()?
            }
            kind::BUILD_ID => self.features.read_build_id(record),
            kind::ID_INDEX => self.events.read_index(body),
            kind::AUXTRACE_INFO => {
                if let Some(info) = PtInfo::read(body) {
                    self.events.pt_type = Some(info.event_type);
                    self.pt_info = Some(info);
                }
                Some(())
            }
            kind::AUXTRACE => self.read_auxtrace(body, whole().slice(record.len()..)),
            kind::TIME_CONV => self.read_time_conversion(body),
            kind::FEATURE => body.u64().map(|feature| self.features.read(feature, body.0)),
            kind::COMPRESSED => {
                self.compressed.push((offset, whole().slice(8..)));
                Some(())
            }
            kind::COMPRESSED2 => body.u64().map(|size| {
                self.compressed.push((offset, whole().slice(16..).slice(..index(size))));
            }),
            _ => Some(()),
        })
    }

    fn read_time_conversion(&mut self, mut body: Fields<'_>) -> Option<()> {
        self.timebase = Timebase::new(body.u64()? as u16, body.u64()? as u32, body.u64()?);
        Some(())
    }

    fn read_auxtrace(&mut self, mut body: Fields<'_>, bytes: Bytes) -> Option<()> {
        let (_size, offset, reference) = (body.u64()?, body.u64()?, body.u64()?);
        widen(&mut self.references, reference);
        let (_buffer, tid, cpu) = (body.u32()?, body.u32()?, body.u32()?);
        let payload = Payload { bytes, offset: Some(offset), tid: known(tid) };
        self.payloads.add(Source::new(known(cpu), tid), payload);
        Some(())
    }

    fn read_sample(&mut self, record: &[u8], whole: impl Fn() -> Bytes) -> Option<()> {
        let sample = self.events.read_sample(record)?;
        self.note_time(sample.time);
        if !sample.trace.is_empty() {
            let tid = sample.task.map(|task| task.tid);
            let per_cpu = self.pt_info.as_ref().is_none_or(|info| info.per_cpu);
            let indexed = sample.id.and_then(|id| self.events.cpu_of_id.get(&id).copied());
            let cpu = indexed.unwrap_or(sample.cpu.filter(|_| per_cpu));
            let payload = Payload { bytes: whole().slice(sample.trace), offset: None, tid };
            self.payloads.add(Source::new(cpu, tid.unwrap_or(u32::MAX)), payload);
            sample.task.inspect(|&task| self.log.mention(task));
        }
        Some(())
    }

    fn read_sideband(&mut self, bytes: &[u8]) -> Result<Option<()>, Error> {
        let Ok(mut record) = Record::parse_loosely(bytes, self.events.trailer_of(bytes)) else {
            return Ok(None);
        };
        let trailer = &mut record.trailer;
        let id = trailer.identifier.or(trailer.id);
        let indexed = || self.events.cpu_of_id.get(&id?).copied()?;
        trailer.cpu = trailer.cpu.and_then(known).or_else(indexed);
        match record.body {
            _ if matches!(record.header.kind, KSYMBOL | TEXT_POKE) => {
                return self.kernel_log.add(&record, bytes);
            }
            Body::Unknown => return Ok(Some(())),
            Body::Lost { lost, .. } => self.lost_records = self.lost_records.saturating_add(lost),
            Body::Aux { offset, size, flags } if flags & (AUX_TRUNCATED | AUX_PARTIAL) != 0 => {
                self.payloads.add_loss(record.trailer, offset.saturating_add(size));
            }
            _ => {}
        }
        self.note_time(record.trailer.time);
        self.log.add(&record).map(Some)
    }

    fn note_time(&mut self, time: Option<u64>) {
        widen(&mut self.time_span, time.unwrap_or(0));
    }

    /// About when the recording ran, in values of the whole TSC.
    pub(super) fn tsc_span(&self, timebase: Timebase) -> Option<RangeInclusive<u64>> {
        self.time_span.as_ref().map(|span| timebase.tsc_span(span)).or(self.references.clone())
    }
}

/// Makes `span` include `time`, unless that is 0 and so unknown.
pub(crate) fn widen(span: &mut Option<RangeInclusive<u64>>, time: u64) {
    if time != 0 {
        let (first, last) = span.take().map_or((time, time), RangeInclusive::into_inner);
        *span = Some(first.min(time)..=last.max(time));
    }
}
