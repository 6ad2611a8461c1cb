//! What the instruction decoder and the block decoder share: libipt's protocol over a stepper.

use super::{
    clocks::CoreBusRatio,
    queries::is_on_or_off,
    synchronise::{Decoder, Position, Source},
};
use crate::{
    abi::{
        Bits, Failure, Flags, Outcome, pt_asid, pt_config,
        pt_error_code::{pte_bad_query, pte_eos, pte_event_ignored, pte_invalid, pte_nosync},
        pt_event,
        pt_status_flag::{pts_eos, pts_event_pending, pts_ip_suppressed},
        status,
    },
    boundary::{Output, Plain},
    code::{View, pt_image},
};
use libipt::{
    ErrorKind,
    code::Instruction,
    event::{EventKind, Stamp},
    flow::{Stepper, Stream, Upcoming},
    image::{AddressSpace, Origin},
};
use std::{cell::Cell, ffi::c_int, sync::Arc};

pub(super) struct Flow {
    source: Source,
    /// `None` until a sync. It is taken out while it works, so that an exception from a callback
    /// drops it, half changed as it may be.
    stepper: Cell<Option<Box<Stepper>>>,
    view: View,
    default_image: Arc<pt_image>,
    /// Nothing has been taken since the sync.
    is_untouched: bool,
    /// The address of the instruction that the pending events follow, if they follow one.
    cause: Option<u64>,
    pub(super) ratio: CoreBusRatio,
}

/// An instruction or a block, as the header has it.
pub(super) trait Code: Plain {
    /// The same in Rust.
    type Taken<'a>;

    fn take(stepper: &mut Stepper) -> Option<(Self::Taken<'_>, Origin)>;

    fn take_queued(stepper: &mut Stepper) -> Option<(Self::Taken<'_>, Origin)>;

    /// Returns the address of the last instruction.
    fn set(&mut self, taken: Self::Taken<'_>) -> u64;

    /// `bits` says whether it is speculative, and whether it is truncated.
    fn describe(&mut self, isid: c_int, bits: Bits);

    /// For an error at `ip`, before any instruction.
    fn set_empty(&mut self, ip: u64);

    /// Adds what the struct says about a last instruction that is truncated, which `read` gives.
    fn complete(&mut self, _read: impl FnOnce() -> Option<Instruction>) {}
}

/// When the caller learns of an error.
#[derive(PartialEq)]
enum Reported {
    WithItsBranch,
    ForTheNextInstruction,
    /// An event is said to be pending, and fetching it fails.
    ForTheNextEvent,
}

fn reported(kind: ErrorKind) -> Reported {
    use ErrorKind::*;
    match kind {
        Mismatch { .. } | ReturnStackEmpty | BadCompressedReturn | Truncated => {
            Reported::WithItsBranch
        }
        NoCode { .. } | BadInstruction { .. } | EndlessLoop { .. } | NotEnabled => {
            Reported::ForTheNextInstruction
        }
        _ => Reported::ForTheNextEvent,
    }
}

impl Flow {
    /// # Safety
    /// As for [`Source::new`].
    pub(super) unsafe fn new(config: *const pt_config, flags: Flags) -> Option<Self> {
        // SAFETY: the caller's promise.
        let mut source = unsafe { Source::new(config, flags) }?;
        // Callers turn from one process's image to another's, and add sections as they go.
        source.options.share_code = true;
        let default_image = Arc::new(pt_image::default());
        Some(Self {
            source,
            stepper: Cell::new(None),
            view: View::of(Arc::clone(&default_image)),
            default_image,
            is_untouched: false,
            cause: None,
            ratio: CoreBusRatio::default(),
        })
    }

    /// `None` unless it is synchronised.
    fn ask<T>(&self, question: impl FnOnce(&mut Stepper) -> T) -> Option<T> {
        let mut stepper = self.stepper.take()?;
        let answer = question(&mut stepper);
        self.stepper.set(Some(stepper));
        Some(answer)
    }

    fn drive<T>(&mut self, work: impl FnOnce(&mut Self, &mut Stepper) -> T) -> Option<T> {
        let mut stepper = self.stepper.take()?;
        if self.view.is_outdated() {
            self.look_at(Arc::clone(self.view.source()), &mut stepper);
        }
        self.is_untouched = false;
        let result = work(self, &mut stepper);
        self.stepper.set(Some(stepper));
        Some(result)
    }

    #[cold]
    fn look_at(&mut self, image: Arc<pt_image>, stepper: &mut Stepper) {
        // The stepper may go over code again that the old view has the answers for.
        let view = View::of(image);
        stepper.set_image(view.image().clone());
        self.view = view;
    }

    /// The flags for the state that the caller is in now.
    fn flags(&mut self, stepper: &mut Stepper) -> c_int {
        while matches!(stepper.upcoming(), Upcoming::Event(event) if is_on_or_off(event)) {
            stepper.event();
        }
        let (is_pending, is_used_up) = match stepper.upcoming() {
            Upcoming::Event(_) => (true, false),
            Upcoming::Error(error) => (reported(error.kind()) == Reported::ForTheNextEvent, false),
            Upcoming::End => (false, true),
            _ => (false, false),
        };
        pts_event_pending.when(is_pending)
            | pts_ip_suppressed.when(!stepper.is_enabled())
            | pts_eos.when(is_used_up)
    }

    /// Stores an instruction or a block. That is also done if its last branch fails.
    ///
    /// # Safety
    /// As for [`Output::new`].
    #[inline(always)]
    pub(super) unsafe fn next<T: Code>(
        flow: Option<&mut Self>,
        code: *mut T,
        size: usize,
    ) -> c_int {
        // SAFETY: the caller's promise.
        let (Some(flow), Ok(output)) = (flow, unsafe { Output::new(code, size) }) else {
            return Failure::from(pte_invalid).0;
        };
        // With no call in it, this saves no register, and takes less than half the time.
        if output.fits()
            && !flow.view.is_outdated()
            && let Some(stepper) = flow.stepper.get_mut()
            && let Upcoming::Code = stepper.upcoming()
            && let is_speculative = stepper.is_speculative()
            && let Some((taken, origin)) = T::take_queued(stepper)
        {
            output.write(
                #[inline(always)]
                |code| {
                    code.set(taken);
                    code.describe(
                        flow.view.isid(origin.tag),
                        Bits::of([is_speculative, origin.is_split]),
                    );
                },
            );
            return 0;
        }
        flow.next_slowly(output)
    }

    #[inline(never)]
    fn next_slowly<T: Code>(&mut self, output: Output<T>) -> c_int {
        let outcome =
            output.write(|code| self.drive(|this, stepper| this.take_code(code, stepper)));
        status(|| outcome.ok_or(pte_nosync)?)
    }

    fn take_code<T: Code>(&mut self, code: &mut T, stepper: &mut Stepper) -> Outcome {
        self.source.leave_header();
        let (last_ip, origin) = loop {
            if let Some((taken, origin)) = T::take(stepper) {
                break (code.set(taken), origin);
            }
            if let Err((ip, failure)) = self.find_code(stepper) {
                code.set_empty(ip);
                return Err(failure);
            }
        };
        let bits = Bits::of([stepper.is_speculative(), origin.is_split]);
        code.describe(self.view.isid(origin.tag), bits);
        if origin.is_split {
            code.complete(|| self.read_instruction(last_ip, stepper));
        }
        self.cause = Some(last_ip);
        match stepper.upcoming() {
            Upcoming::Error(error) if reported(error.kind()) == Reported::WithItsBranch => {
                Err(error.kind().into())
            }
            _ => Ok(self.flags(stepper)),
        }
    }

    /// The stepper has given no code. Returns `Ok` if it will now, and otherwise where and why not.
    #[cold]
    fn find_code(&mut self, stepper: &mut Stepper) -> Result<(), (u64, Failure)> {
        let kind = match stepper.upcoming() {
            Upcoming::Error(error) => error.kind(),
            Upcoming::Event(_) => return Err((stepper.ip(), pte_event_ignored.into())),
            _ => return Err((stepper.ip(), pte_eos.into())),
        };
        let (ErrorKind::NoCode { ip } | ErrorKind::BadInstruction { ip }) = kind else {
            let ip = if let ErrorKind::Mismatch { ip, .. } = kind { ip } else { stepper.ip() };
            return Err((ip, self.source.buffer.failure(kind)));
        };
        // The callback may have added a section. It may also know more than when it was asked ahead.
        if self.view.is_outdated() {
            self.look_at(Arc::clone(self.view.source()), stepper);
        }
        let space = stepper.address_space();
        if self.read_instruction(ip, stepper).is_some() {
            self.view.renew();
            stepper.set_image(self.view.image().clone());
            return Ok(());
        }
        let refusal = matches!(kind, ErrorKind::NoCode { .. }).then(|| self.view.ask(space, ip));
        Err((ip, refusal.flatten().and_then(Result::err).unwrap_or(kind.into())))
    }

    #[cold]
    fn read_instruction(&self, ip: u64, stepper: &Stepper) -> Option<Instruction> {
        Instruction::fetch(self.view.image(), stepper.address_space(), ip, stepper.mode()).ok()
    }

    pub(super) fn event(&mut self, output: Output<pt_event>) -> Outcome {
        let outcome = self.drive(|this, stepper| {
            let was_due = matches!(stepper.upcoming(), Upcoming::Event(_));
            let Some(event) = stepper.event() else {
                return Err(match stepper.upcoming().to_owned() {
                    Upcoming::Error(error)
                        if was_due || reported(error.kind()) == Reported::ForTheNextEvent =>
                    {
                        this.source.leave_header();
                        this.source.buffer.failure(error.kind())
                    }
                    _ => pte_bad_query.into(),
                });
            };
            this.source.pass(&event);
            this.ratio.follow(&event);
            // As in libipt 2.0, a PTWRITE whose packet has no address gets that of its instruction.
            let is_ptwrite = matches!(event.kind(), EventKind::PtWrite { .. });
            let cause = this.cause.filter(|_| is_ptwrite && stepper.is_enabled());
            output.write(|it| it.set(&event, event.ip().or(cause)));
            Ok(this.flags(stepper))
        });
        outcome.ok_or(pte_nosync)?
    }

    pub(super) fn resync(&mut self) -> Outcome {
        let outcome = self.drive(|this, stepper| {
            this.source.leave_header();
            this.cause = None;
            match (stepper.resync(), stepper.upcoming()) {
                (true, _) => Ok(this.flags(stepper)),
                (false, Upcoming::Event(_)) => Err(pte_event_ignored.into()),
                (false, Upcoming::Error(error)) => Err(this.source.buffer.failure(error.kind())),
                (false, _) => Err(pte_eos.into()),
            }
        });
        outcome.ok_or(pte_nosync)?
    }

    pub(super) fn time(&self) -> Stamp {
        self.ask(Stepper::time).unwrap_or_default()
    }

    /// # Safety
    /// As for [`Output::new`].
    pub(super) unsafe fn store_asid(&self, asid: *mut pt_asid, size: usize) -> Outcome {
        if size < size_of::<usize>() {
            return Err(pte_invalid.into());
        }
        let size = size.min(size_of::<pt_asid>());
        let space = self.ask(|stepper| stepper.address_space()).unwrap_or(AddressSpace::ANY);
        // SAFETY: the caller's promise.
        unsafe { Output::new(asid, size) }?.write(|it| *it = pt_asid { size, ..space.into() });
        Ok(0)
    }

    pub(super) fn image(&self) -> *mut pt_image {
        Arc::as_ptr(self.view.source()).cast_mut()
    }

    pub(super) fn set_image(&mut self, image: Option<Arc<pt_image>>) -> Outcome {
        let image = image.unwrap_or_else(|| Arc::clone(&self.default_image));
        if Arc::ptr_eq(&image, self.view.source()) && !self.view.has_callback() {
            return Ok(0);
        }
        match self.source.synced_at().filter(|_| self.is_untouched) {
            // Starting again costs little, and finds what has been learnt about the new image.
            Some(psb) => {
                self.give_stepper_back();
                self.view = View::of(image);
                let _ = self.start(psb);
            }
            None if self.drive(|this, it| this.look_at(Arc::clone(&image), it)).is_some() => {}
            None => self.view = View::of(image),
        }
        Ok(0)
    }

    fn give_stepper_back(&mut self) {
        if let Some(stepper) = self.stepper.take() {
            self.view.spares().put(self.source.options, stepper);
        }
    }
}

impl Decoder for Flow {
    fn source(&self) -> &Source {
        &self.source
    }

    fn source_mut(&mut self) -> &mut Source {
        &mut self.source
    }

    fn position(&self) -> Option<Position> {
        self.ask(|stepper| match stepper.upcoming() {
            Upcoming::Error(error) => Position::Failed(error.offset()),
            _ => Position::At(stepper.offset()),
        })
    }

    fn start(&mut self, psb: u64) -> Outcome {
        if self.view.is_outdated() || self.view.has_callback() {
            self.view = View::of(Arc::clone(self.view.source()));
        }
        let options = self.source.options;
        let stepper = self.stepper.take().or_else(|| self.view.spares().take(&options));
        let mut stepper = stepper.unwrap_or_else(|| Box::new(Stepper::new(options)));
        let (trace, image) = (self.source.trace(), self.view.image().clone());
        stepper.start(Stream::new(trace, &self.source.config, image).start_at(psb));
        self.ratio = CoreBusRatio::default();
        self.is_untouched = true;
        let outcome = match *stepper.upcoming() {
            Upcoming::Event(first) => {
                self.source.enter_header(&first);
                Ok(self.flags(&mut stepper))
            }
            Upcoming::Error(error) => Err(self.source.buffer.failure(error.kind())),
            // A whole header has an event.
            _ => Err(pte_eos.into()),
        };
        self.stepper.set(Some(stepper));
        outcome
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.give_stepper_back();
    }
}
