"""Sending and receiving tensors: between devices, and between a device program and its host."""

from workbench.ops.definition import define
from workbench.ops.interfaces import Stateful

_RENDEZVOUS = ("send_device", "send_device_incarnation", "recv_device", "tensor_name")

define("tf._Send", "tf._HostSend", traits=[Stateful("send", instance=_RENDEZVOUS)])
define("tf._Recv", "tf._HostRecv", traits=[Stateful("receive", instance=_RENDEZVOUS)])
define("tf._XlaSendFromHost", "tf._XlaSendFromHostV2", traits=[Stateful("send", instance=["key"])])
define("tf._XlaRecvAtHost", "tf._XlaRecvAtHostV2", traits=[Stateful("receive", instance=["key"])])
define("tf.Send", "tf.XlaSend", "tf.XlaSendToHost", traits=[Stateful("send")])
define("tf.Recv", "tf.XlaRecv", "tf.XlaRecvFromHost", traits=[Stateful("receive")])
define("tf.XlaHostCompute", "tf._XlaHostComputeMlir", traits=[Stateful("send", "receive", "host compute")])
