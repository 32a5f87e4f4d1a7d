import random

from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.courier import CHUNK_BYTES, MAX_PULLS, Courier
from nightfleet_core.storage.blobs import FolderBlobs, MemoryBlobs


def update(size, seed=0):
    """A sender that has just sent an update of that size, the message, and the file."""
    blobs, data = MemoryBlobs(), random.Random(seed).randbytes(size)
    message = m.Trained(turn=m.Turn(1, 0, 1), update=blobs.put(data), examples=1)
    sender = Courier(blobs)
    sender.send("b", message)
    return sender, message, data


def there_and_back(sender, receiver, now=0.0, network=lambda packets: packets):
    arrived = network([packet for _, packet in sender.take_packets()])
    delivered = [each for packet in arrived for each in receiver.receive("a", packet, now)]
    receiver.tick(now)
    for packet in network([packet for _, packet in receiver.take_packets()]):
        sender.receive("b", packet, now)
    return delivered


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.integers(1, 20 * CHUNK_BYTES) | st.just(8 * CHUNK_BYTES), st.randoms(use_true_random=True)
)
def test_a_file_arrives_whole_through_loss_repeats_and_disorder(size, chance):
    def network(packets):
        copies = [packet for packet in packets for _ in range(chance.choice([0, 1, 1, 2]))]
        return chance.sample(copies, len(copies))

    sender, message, data = update(size)
    receiver = Courier(blobs := MemoryBlobs())
    for second in range(0, 3000, 5):
        if delivered := there_and_back(sender, receiver, second, network):
            break
        sender.send("b", message)

    assert delivered[0] == message
    assert blobs.get(message.update) == data


def test_after_a_restart_only_the_missing_chunks_travel(tmp_path):
    sender, message, data = update(25 * CHUNK_BYTES)
    receiver = Courier(FolderBlobs(tmp_path))
    for _ in range(3):
        assert not there_and_back(sender, receiver)
    sender.take_packets()

    offsets = []

    def watch(packets):
        chunks = (each for each in map(wire.decode, packets) if isinstance(each, m.Chunk))
        offsets.extend(chunk.offset // CHUNK_BYTES for chunk in chunks)
        return packets

    restarted = Courier(blobs := FolderBlobs(tmp_path))
    sender.send("b", message)
    delivered = [there_and_back(sender, restarted, network=watch) for _ in range(3)]

    assert delivered[-1] == [message]
    assert offsets == list(range(16, 25))
    assert blobs.get(message.update) == data


def test_a_file_that_does_not_match_its_hash_is_dropped_and_can_come_again():
    def flip_a_bit(packets):
        return [p[:-1] + bytes([p[-1] ^ 1]) if b'"chunk"' in p else p for p in packets]

    sender, message, _ = update(100)
    receiver = Courier(blobs := MemoryBlobs())
    assert not any(there_and_back(sender, receiver, network=flip_a_bit) for _ in range(3))
    assert not blobs.has(message.update)

    sender.send("b", message)
    assert [there_and_back(sender, receiver) for _ in range(2)] == [[], [message]]


def test_a_peer_gets_only_the_files_that_it_was_offered():
    sender, message, _ = update(100)
    sender.take_packets()
    want = wire.encode(m.Want(blob=message.update, offsets=[0]))

    sender.receive("stranger", want, 0)
    assert not sender.take_packets()
    sender.receive("b", want, 0)
    assert sender.take_packets()


def test_many_senders_take_turns():
    senders = {str(number): update(100, number)[0] for number in range(3 * MAX_PULLS)}
    receiver, delivered, asked_at_once = Courier(MemoryBlobs()), [], []
    for _ in range(5):
        for name, sender in senders.items():
            for _, packet in sender.take_packets():
                delivered += receiver.receive(name, packet, 0)
        receiver.tick(0)
        asked_at_once.append(len(wants := receiver.take_packets()))
        for name, packet in wants:
            senders[name].receive("b", packet, 0)

    assert max(asked_at_once) == MAX_PULLS
    assert len(delivered) == len(senders)
