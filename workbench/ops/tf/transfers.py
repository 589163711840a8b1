"""Sending and receiving tensors: between devices, and between a device program and its host."""

from workbench.ops.definition import define
from workbench.ops.feeds import INFEED, OUTFEED, DeviceFeed, HostFeed
from workbench.ops.interfaces import HostTransfer, Stateful, StaysOnDevice
from workbench.ops.shape_rules import stated

_RENDEZVOUS = ("send_device", "send_device_incarnation", "recv_device", "tensor_name")

define("tf._Send", "tf._HostSend", traits=[Stateful("send", instance=_RENDEZVOUS)])
define("tf._Recv", "tf._HostRecv", traits=[Stateful("receive", instance=_RENDEZVOUS)])
define("tf._XlaSendFromHost", "tf._XlaSendFromHostV2", traits=[Stateful("send", instance=["key"])])
define("tf._XlaRecvAtHost", "tf._XlaRecvAtHostV2", traits=[Stateful("receive", instance=["key"])])
define("tf.Send", "tf.XlaSend", traits=[Stateful("send")])
define("tf.Recv", "tf.XlaRecv", traits=[Stateful("receive")], shape=stated)
define("tf.InfeedDequeue", "tf.InfeedDequeueTuple", traits=[DeviceFeed(), StaysOnDevice()], shape=stated)
define("tf.OutfeedEnqueue", "tf.OutfeedEnqueueTuple", traits=[DeviceFeed(), StaysOnDevice()])
define("tf.InfeedEnqueue", "tf.InfeedEnqueueTuple", traits=[HostFeed(INFEED)])
define("tf.OutfeedDequeue", "tf.OutfeedDequeueTuple", traits=[HostFeed(OUTFEED)], shape=stated)
define("tf.OutfeedDequeueV2", "tf.OutfeedDequeueTupleV2", traits=[HostFeed(OUTFEED)], shape=stated)

define("tf.XlaSendToHost", traits=[HostTransfer(), Stateful("send")])
define("tf.XlaRecvFromHost", traits=[HostTransfer(), Stateful("receive")], shape=stated)
_ROUND_TRIP = (HostTransfer(), Stateful("send", "receive", "host compute"))
define("tf.XlaHostCompute", "tf._XlaHostComputeMlir", traits=_ROUND_TRIP, shape=stated)
