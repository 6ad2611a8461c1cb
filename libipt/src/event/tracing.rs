//! Event tracing: CFE packets, and the EVD packets that carry their data.

use super::{EventDecoder, EventKind, binding::Until};
use crate::ErrorKind;

impl EventDecoder {
    /// The data waits as the kind of event that it belongs to.
    pub(super) fn evd(&mut self, kind: u8, payload: u64) -> Result<(), ErrorKind> {
        use EventKind::{Interrupt, VmExit};
        if kind > 2 {
            return Ok(());
        }
        let data = Some(payload);
        let merged = match (kind, self.take_event_data()) {
            (0, None) => Interrupt { vector: 0, cr2: data },
            (1, None) => VmExit { vector: None, reason: None, qualification: data },
            (2, None) => VmExit { vector: None, reason: data, qualification: None },
            (1, Some(VmExit { vector, reason, qualification: None })) => {
                VmExit { vector, reason, qualification: data }
            }
            (2, Some(VmExit { vector, reason: None, qualification })) => {
                VmExit { vector, reason: data, qualification }
            }
            _ => return Err(ErrorKind::BadContext),
        };
        self.wait(Some(merged), Until::Cfe)
    }

    pub(super) fn cfe(&mut self, kind: u8, vector: u8, has_ip: bool) -> Result<(), ErrorKind> {
        let event = match (event_of(kind, vector), self.take_event_data()) {
            (None, None) if has_ip => return self.wait(None, Until::Fup),
            (None, None) => return Ok(()),
            (None, Some(_)) => return Err(ErrorKind::BadEvent),
            (Some(event), None) => event,
            (Some(event), Some(data)) => with_data(event, data).ok_or(ErrorKind::BadContext)?,
        };
        let until = match event {
            EventKind::Rsm | EventKind::Sipi(_) if has_ip => return Err(ErrorKind::BadPacket),
            _ if has_ip => Some(Until::Fup),
            _ if !self.is_on => None,
            // The flow layer finds the instruction for these.
            EventKind::Iret | EventKind::VmEntry | EventKind::Uiret | EventKind::Syscall => None,
            EventKind::Shutdown => None,
            _ => Some(Until::SharedFup),
        };
        self.emit_or_wait(event, until)
    }

    fn take_event_data(&mut self) -> Option<EventKind> {
        self.take_waiting(|waiting| waiting.until == Until::Cfe)?.kind
    }
}

fn event_of(kind: u8, vector: u8) -> Option<EventKind> {
    Some(match kind {
        1 => EventKind::Interrupt { vector, cr2: None },
        2 => EventKind::Iret,
        3 => EventKind::Smi,
        4 => EventKind::Rsm,
        5 => EventKind::Sipi(vector),
        6 => EventKind::Init,
        7 => EventKind::VmEntry,
        8 => EventKind::VmExit { vector: None, reason: None, qualification: None },
        9 => EventKind::VmExit { vector: Some(vector), reason: None, qualification: None },
        10 => EventKind::Shutdown,
        12 => EventKind::UserInterrupt(vector),
        13 => EventKind::Uiret,
        14 => EventKind::SoftwareInterrupt(vector),
        15 => EventKind::Syscall,
        _ => return None,
    })
}

fn with_data(event: EventKind, data: EventKind) -> Option<EventKind> {
    use EventKind::{Interrupt, VmExit};
    match (event, data) {
        (Interrupt { vector, .. }, Interrupt { cr2, .. }) => Some(Interrupt { vector, cr2 }),
        (VmExit { vector, .. }, VmExit { reason, qualification, .. }) => {
            Some(VmExit { vector, reason, qualification })
        }
        _ => None,
    }
}
