"""As much of the protobuf wire format as Paddle's descriptors need."""

from ..errors import InputError

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class Message:
    """A parsed message. Fields are looked up by number; fixed-width ones are skipped."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[int | bytes]] = {}
        at = 0
        while at < len(data):
            key, at = _read_varint(data, at)
            number, wire = key >> 3, key & 7
            if number == 0 or wire not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
                raise InputError("damaged protobuf: a field has an invalid tag")
            if wire in (_FIXED64, _FIXED32):
                at += 8 if wire == _FIXED64 else 4
                continue
            value, at = _read_varint(data, at)
            values = self._fields.setdefault(number, [])
            if wire == _BYTES:
                values.append(data[at : at + value])
                at += value
            else:
                values.append(value)
        if at > len(data):
            raise InputError("damaged protobuf: it ends inside a field")

    def integers(self, number: int) -> list[int]:
        """A repeated integer field, packed or not, as unsigned values."""
        result = []
        for value in self._fields.get(number, []):
            if isinstance(value, int):
                result.append(value)
                continue
            at = 0
            while at < len(value):
                item, at = _read_varint(value, at)
                result.append(item)
        return result

    def integer(self, number: int) -> int | None:
        """An integer field, or None if it is absent."""
        values = self.integers(number)
        return values[-1] if values else None

    def text(self, number: int) -> str:
        """A string field, or "" if it is absent."""
        values = self._blobs(number)
        try:
            return values[-1].decode() if values else ""
        except UnicodeDecodeError:
            raise InputError("damaged protobuf: a string is not UTF-8") from None

    def messages(self, number: int) -> list["Message"]:
        """A repeated message field."""
        return [Message(blob) for blob in self._blobs(number)]

    def message(self, number: int) -> "Message":
        """A message field, empty if it is absent."""
        return Message(b"".join(self._blobs(number)))

    def _blobs(self, number: int) -> list[bytes]:
        return [value for value in self._fields.get(number, []) if isinstance(value, bytes)]


def field(number: int, value: int | bytes) -> bytes:
    """Encodes one field. A message is its fields joined."""
    if isinstance(value, bytes):
        return _varint(number << 3 | _BYTES) + _varint(len(value)) + value
    return _varint(number << 3 | _VARINT) + _varint(value)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise InputError("damaged protobuf: an integer does not end")
