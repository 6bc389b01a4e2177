//! Walking through JSON text, checking all of it and building nothing.
//!
//! Every message passes through here twice on its way, nearly all of it inside strings. serde_json
//! stops at each escape in those, which makes source code cost more to check than to copy.

use std::borrow::Cow;

use smallvec::SmallVec;
use wide::u8x16;

/// Each method returns nothing where the text is not JSON.
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    /// `read` takes one value, and only white space may follow that.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Scanner<'a>) -> Option<T>) -> Option<T> {
        let mut scanner = Scanner { text, at: 0 };
        read(&mut scanner).filter(|_| scanner.peek().is_none())
    }

    pub fn is_at_object(&mut self) -> bool {
        self.peek() == Some(b'{')
    }

    /// Gives each key of an object, for `each` to take its value.
    pub fn members(&mut self, mut each: impl FnMut(&mut Self, &str) -> Option<()>) -> Option<()> {
        self.expect(b'{')?;
        if self.expect(b'}').is_some() {
            return Some(());
        }
        loop {
            let key = self.key()?;
            each(self, &key)?;
            if self.expect(b',').is_none() {
                return self.expect(b'}');
            }
        }
    }

    /// Any value, to any depth, as its text.
    #[inline]
    pub fn value(&mut self) -> Option<&'a str> {
        let (first, start) = (self.peek()?, self.at);
        if matches!(first, b'{' | b'[') { self.nested() } else { self.scalar(first) }?;
        self.text.get(start..self.at)
    }

    fn nested(&mut self) -> Option<()> {
        let mut closers = SmallVec::<[u8; 32]>::new();
        loop {
            let first = self.peek()?;
            let mut is_complete = true;
            if let opener @ (b'{' | b'[') = first {
                let closer = if opener == b'{' { b'}' } else { b']' };
                self.at += 1;
                is_complete = self.expect(closer).is_some();
                if !is_complete {
                    closers.push(closer);
                }
            } else {
                self.scalar(first)?;
            }
            while is_complete && !closers.is_empty() && self.expect(b',').is_none() {
                self.expect(closers.pop()?)?;
            }
            match closers.last() {
                None => return Some(()),
                Some(b'}') => self.string().and_then(|_| self.expect(b':'))?,
                Some(_) => {}
            }
        }
    }

    #[inline(always)]
    fn scalar(&mut self, first: u8) -> Option<()> {
        let word = match first {
            b'"' => return self.string().map(drop),
            b't' => "true",
            b'f' => "false",
            b'n' => "null",
            _ => return self.number(),
        };
        self.rest().starts_with(word.as_bytes()).then(|| self.at += word.len())
    }

    fn number(&mut self) -> Option<()> {
        self.skip(|byte| byte == b'-');
        if !self.skip(|byte| byte == b'0') {
            self.digits()?;
        }
        if self.skip(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.skip(|byte| matches!(byte, b'e' | b'E')) {
            self.skip(|byte| matches!(byte, b'+' | b'-'));
            self.digits()?;
        }
        Some(())
    }

    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        while self.skip(|byte| byte.is_ascii_digit()) {}
        (self.at > start).then_some(())
    }

    /// With its colon. Half a surrogate pair is no text, so such a key is given as written.
    #[inline(always)]
    fn key(&mut self) -> Option<Cow<'a, str>> {
        self.peek()?;
        let (start, is_plain) = (self.at, self.string()?);
        let quoted = self.text.get(start..self.at)?;
        self.expect(b':')?;
        Some(match is_plain {
            true => quoted.get(1..quoted.len() - 1)?.into(),
            false => unquote(quoted).unwrap_or(quoted.into()),
        })
    }

    /// Says whether it was seen to have no escapes.
    #[inline(always)]
    fn string(&mut self) -> Option<bool> {
        self.expect(b'"')?;
        let rest = self.rest();
        let short = rest.first_chunk().map(|first| {
            let bytes = u8x16::from_array(*first);
            let stops = equal(bytes, b'"') | equal(bytes, b'\\') | controls(bytes);
            stops.to_bitmask().trailing_zeros() as usize
        });
        let stop =
            short.or_else(|| rest.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')))?;
        let is_plain = stop < 16 && rest[stop] == b'"';
        self.at += 1 + if is_plain { stop } else { string_length(rest)? };
        Some(is_plain)
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[inline]
    fn skip(&mut self, is_wanted: impl Fn(u8) -> bool) -> bool {
        let is_there = self.text.as_bytes().get(self.at).is_some_and(|byte| is_wanted(*byte));
        self.at += usize::from(is_there);
        is_there
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn expect(&mut self, wanted: u8) -> Option<()> {
        let is_next = self.text.as_bytes().get(self.at) == Some(&wanted);
        (is_next || self.peek()? == wanted).then(|| self.at += 1)
    }
}

/// What a valid JSON value says, if it is a string.
pub fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    match inner.as_bytes().contains(&b'\\') {
        true => serde_json::from_str(json).ok(),
        false => Some(inner.into()),
    }
}

#[inline(always)]
fn equal(bytes: u8x16, wanted: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(wanted))
}

#[inline(always)]
fn controls(bytes: u8x16) -> u8x16 {
    equal(bytes & u8x16::splat(0xe0), 0)
}

/// A bit for each byte that `test` picks, the first byte's lowest.
#[inline(always)]
fn bits(block: &[u8; 64], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let quarters = block.as_chunks().0.iter().rev();
    quarters.fold(0, |all, quarter| {
        all << 16 | u64::from(test(u8x16::from_array(*quarter)).to_bitmask())
    })
}

/// The bytes up to a string's closing quote, taken 64 at a time.
#[inline(never)]
fn string_length(rest: &[u8]) -> Option<usize> {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let (mut start, mut begins_escaped) = (0, 0);
    loop {
        // Zeros are control characters, so a string that does not end is refused in the padding.
        let mut padded;
        let block = match rest[start..].first_chunk() {
            Some(block) => block,
            None => {
                padded = [0; 64];
                padded[..rest.len() - start].copy_from_slice(&rest[start..]);
                &padded
            }
        };
        let (quotes, backslashes) =
            (bits(block, |bytes| equal(bytes, b'"')), bits(block, |bytes| equal(bytes, b'\\')));

        // In a run of backslashes the first escapes the next, and so does every second one after
        // it. Adding a run's first bit to it clears the run, which sorts runs by where they begin.
        let runs = backslashes & !begins_escaped;
        let even_runs = runs & !runs.wrapping_add(runs & !(runs << 1) & EVEN);
        let escaping = even_runs & EVEN | runs & !even_runs & !EVEN;
        let escaped = escaping << 1 | begins_escaped;
        begins_escaped = escaping >> 63;

        let stops = quotes & !escaped | bits(block, controls);
        let inside = stops.wrapping_sub(1) & !stops;
        let mut rare =
            escaped & inside & !(quotes | backslashes | bits(block, |bytes| equal(bytes, b'n')));
        while rare != 0 {
            is_escape(&rest[start + rare.trailing_zeros() as usize..]).then_some(())?;
            rare &= rare - 1;
        }
        if stops != 0 {
            let end = start + stops.trailing_zeros() as usize;
            return (rest.get(end) == Some(&b'"')).then_some(end);
        }
        start += 64;
    }
}

fn is_escape(after_backslash: &[u8]) -> bool {
    match after_backslash {
        [b'u', rest @ ..] => rest.get(..4).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)),
        [letter, ..] => b"tr/bf".contains(letter),
        [] => false,
    }
}
