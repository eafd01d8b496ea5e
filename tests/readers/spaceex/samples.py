"""Small SpaceEx models for tests, and helpers that write them to files."""

from cpsverify.readers.spaceex import read_spaceex

HEATER = """<?xml version="1.0" encoding="iso-8859-1"?>
<sspaceex xmlns="http://www-verimag.imag.fr/xml-namespaces/sspaceex" version="0.2" math="SpaceEx">
  <component id="heater">
    <param name="x" type="real" local="false" d1="1" d2="1" dynamics="any"/>
    <param name="top" type="real" local="false" d1="1" d2="1" dynamics="const"/>
    <param name="flip" type="label" local="true"/>
    <location id="1" name="on">
      <invariant>x &lt;= top</invariant>
      <flow>x' == 2</flow>
    </location>
    <location id="2" name="off">
      <invariant>x &gt;= 18</invariant>
      <flow>x' == -1</flow>
    </location>
    <transition source="1" target="2">
      <label>flip</label>
      <guard>x &gt;= 21</guard>
    </transition>
    <transition source="2" target="1">
      <guard>x &lt;= 19</guard>
      <assignment>x := x</assignment>
    </transition>
  </component>
  <component id="room">
    <param name="x" type="real" local="false" d1="1" d2="1" dynamics="any"/>
    <param name="top" type="real" local="false" d1="1" d2="1" dynamics="const"/>
    <bind component="heater" as="h">
      <map key="x">x</map>
      <map key="top">top</map>
    </bind>
  </component>
</sspaceex>
"""
HEATER_CFG = """system = room  # the root
initially = "loc(h)==on & x == 20 & top == 22"
forbidden = "x > 22"
iter-max = 1
"""


def write_model(directory, xml=HEATER, cfg=HEATER_CFG):
    (directory / "model.xml").write_text(xml)
    (directory / "model.cfg").write_text(cfg)
    return directory / "model.xml"


def load_network(directory, xml=HEATER, cfg=HEATER_CFG, params=None):
    return read_spaceex(write_model(directory, xml, cfg)).build_network(params)


def make_two_automata_xml(first, second):
    """Return XML for automata `a` and `b` over x, y and `go`, each given as (x attributes, y attributes, body)."""
    components = [
        f'<component id="{name}"><param name="x" type="real" {x_attributes}/>'
        f'<param name="y" type="real" {y_attributes}/>'
        f'<param name="go" type="label"/>{body}</component>'
        for name, (x_attributes, y_attributes, body) in (("a", first), ("b", second))
    ]
    maps = '<map key="x">x</map><map key="y">y</map><map key="go">go</map>'
    binds = "".join(f'<bind component="{name}" as="{name}">{maps}</bind>' for name in "ab")
    params = '<param name="x" type="real"/><param name="y" type="real"/><param name="go" type="label"/>'
    return f'<sspaceex>{"".join(components)}<component id="root">{params}{binds}</component></sspaceex>'
