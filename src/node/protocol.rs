//! The numbers that Rust and TypeScript must agree on, and the export that prints lib/core/generated.ts.

use crate::registry;
use napi_derive::napi;

/// Defines each enum here, and its TypeScript twin in `ENUMS`.
macro_rules! shared_enums {
    ($(
        #[doc = $doc:literal]
        $name:ident { $($(#[doc = $note:literal])? $variant:ident = $number:literal,)+ }
    )+) => {
        $(
            #[doc = $doc]
            #[derive(Clone, Copy, PartialEq)]
            pub enum $name { $($(#[doc = $note])? $variant = $number,)+ }

            impl $name {
                #[inline(always)]
                #[allow(dead_code, reason = "some only ever cross from Rust to JS")]
                pub fn from_number(number: i32) -> Option<Self> {
                    match number {
                        $($number => Some(Self::$variant),)+
                        _ => None,
                    }
                }
            }
        )+

        const ENUMS: &str = concat!($(
            "\n/**", $doc, " */\nexport const enum ", stringify!($name), " {\n",
            $($("/**", $note, " */\n",)? stringify!($variant), " = ", stringify!($number), ",\n",)+
            "}\n",
        )+);
    };
}

shared_enums! {
    /// The first cell of each argument in the mailbox.
    ArgumentTag {
        Absent = 0,
        Tensor = 1,
        Number = 2,
        Boolean = 3,
        Text = 4,
        /// A value that no op takes, described for the error message.
        Other = 5,
        List = 6,
        BigInt = 7,
        Function = 8,
    }

    /// What an op's call returns, other than a new tensor's handle, which is positive.
    ResultKind {
        Nothing = 0,
        FirstArgument = -1,
        /// It is in the mailbox.
        Number = -2,
        /// They wait in the store, and their count is in the mailbox.
        Tensors = -3,
    }

    /// What the addon asks of JS.
    Request {
        MinorCollection = 0,
        MajorCollection = 1,
        /// Tell how many bytes of the JS heap are in use.
        HeapBytes = 2,
        /// Call the user's function whose number follows.
        Callback = 3,
        /// Call a registered back end. Its device's number and a `BackendAction` follow.
        Backend = 4,
        /// Warn the user with the text that follows.
        Warn = 5,
    }

    /// Where `describe` leaves each fact about a tensor in the mailbox.
    TensorFact {
        DType = 0,
        Device = 1,
        RequiresGrad = 2,
        IsLeaf = 3,
        Size = 4,
        Dims = 5,
        /// The first of `Dims` cells.
        Shape = 6,
    }

    /// What the addon asks of a registered back end.
    BackendAction {
        Allocate = 0,
        Free = 1,
        Read = 2,
        Write = 3,
        Synchronize = 4,
        Run = 5,
    }

    /// A registered back end's answer to `BackendAction.Run`.
    LaunchOutcome {
        Ran = 0,
        FallBack = 1,
        Refuse = 2,
    }

    /// What comes of trying a recording on a call.
    ReplayOutcome {
        Replayed = 0,
        /// It fits, but the caller asked for no replay.
        MustRecord = 1,
        DoesNotFit = 2,
        /// A tensor that it closes over has been freed, moved or converted, so it will never fit again.
        Obsolete = 3,
    }
}

/// The TypeScript for all that the two languages must agree on.
#[napi]
pub fn typescript_declarations() -> String {
    registry::typescript::declarations() + ENUMS
}
