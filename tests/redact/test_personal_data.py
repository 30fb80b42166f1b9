"""The rules for labelled personal data, and the entities `person`, `address` and `ip`. `person` uses the real model."""

import json

import pytest

from foldline.config import Redaction
from foldline.errors import ConfigError
from foldline.redact import KnownValues, MaskedValues, Masker, MaskInput, Scanner, apply_edits
from foldline.redact.answers import find_answers, list_requested_labels


@pytest.fixture(scope="module")
def entity_scanner():
    return Scanner(Redaction(entities=("person", "address", "ip")))


def list_findings(scanner, text):
    return [(finding.kind, text[finding.start : finding.end]) for finding in scanner.scan(text)]


@pytest.mark.parametrize(
    ("template", "kind", "value"),
    [
        ("DOB: {}", "birth_date", "03/07/1984"),
        ("My date of birth is {}.", "birth_date", "7 March 1984"),
        ("I was born on {} in Ohio", "birth_date", "March 7th, 1984"),
        ('"dateOfBirth": "{}T00:00:00Z"', "birth_date", "1984-03-07"),
        ("Passport number: {}", "passport", "C01X00T47"),
        ("my passport is {}, thanks", "passport", "533380006"),
        ("Bank account no. {}", "bank_account", "000123456789"),
        ("account_number={}", "bank_account", "4410 2291 07"),
        ("routing {}", "routing_number", "021000021"),
        ("Sort code: {}", "routing_number", "20-00-00"),
        ("National Insurance number {}", "national_id", "QQ 12 34 56 C"),
        ("BSN: {}", "national_id", "111222333"),
        ("CPF {}", "national_id", "390.533.447-05"),
        ("driver's license number is {}", "national_id", "D1234-5678"),
        ("CVV {}", "cvv", "737"),
        ("They are not answering at {}", "phone", "079 2718 1155"),
        ("Leeds\n{}\n", "phone", "0113 496 0123"),
        ("Try her on {} tonight", "phone", "07911 204 518"),
        ("Ring {} first", "phone", "(03) 9654 2210"),
        ("abroad it is {}", "phone", "00971 50 418 2290"),
        ("my number changed to {}", "phone", "5034417782"),
        ("Teléfono: {}", "phone", "612 48 93 07"),
        ("电话：{}", "phone", "138 0013 8421"),
        ("<telephone>{}</telephone>", "phone", "2079460812"),
        ("And your date of birth?\nCustomer: {}", "birth_date", "14/03/1987"),
        ("née le {}", "birth_date", "4 février 1991"),
        ("birthday=datetime.date({})", "birth_date", "1980, 5, 17"),
        ("Mi DNI es {}", "national_id", "12345678Z"),
        ("ID number: {}", "national_id", "8001015009087"),
        ("Passport expires soon, the number is {}.", "passport", "CJ4R7K2TX"),
        ("the 3 digits on the back are {}", "cvv", "731"),
        ('{{"type":"passport","number":"{}"}}', "passport", "Z4821773"),
        ("{{'number': '{}', 'issuer': {{'code': '826001'}}, 'kind': 'PASSPORT'}}", "passport", "533380006"),
        ('[{{"type": "order", "number": "8841207"}}, {{"type": "tax_id", "value": "{}"}}]', "national_id", "93-441207"),
        ('{{"passport": {{"country": "NL", "number": "{}"}}, "order": {{"no": "8841207"}}}}', "passport", "NX41207K3"),
        ('{{"bankAccounts": [{{"id": 8841207, "number": {}}}]}}', "bank_account", "483920017745"),
        ('{{"passports": ["{}"]}}', "passport", "Z4821773"),
        ('{{"question": "Date of birth?", "answer": "{}"}}', "birth_date", "4 Dec 1985"),
        ('{{"birth": {{"place": "Leeds", "date": "{}"}}}}', "birth_date", "1985-12-04"),
        ('{{"type": {{"coding": [{{"code": "PPN"}}], "text": "Passport"}}, "value": "{}"}}', "passport", "Z4821773"),
        ('{{"system": "http://hl7.org/fhir/sid/us-ssn", "value": "{}"}}', "ssn", "536904399"),
        ('"{{\\"type\\": \\"passport\\", \\"number\\": \\"{}\\"}}"', "passport", "Z4821773"),
        ("- type: passport\n  number: {}\n- type: order\n  number: 8841207", "passport", "Z4821773"),
        ("passport:\n  country: NL\n  number: {}\norder:\n  number: 8841207", "passport", "Z4821773"),
        ('{{"contact_number": "{}"}}', "phone", "5521-7734"),
        ("id,dob,total\n7,{},20.50", "birth_date", "1975-04-09"),
        ('\ufeff"id";"Passport No"\r\n7;"{}"\r\n', "passport", "EH4412095"),
        ("| Plan | Phone |\n|---|---|\n| Gold | {} |", "phone", "98201 44763"),
        ('{{"csv": "id\\tAccount number\\n7\\t{}\\n"}}', "bank_account", "483920017745"),
    ],
)
def test_labelled_value_is_found_by_default(template, kind, value):
    assert list_findings(Scanner(Redaction()), template.format(value)) == [(kind, value)]


def test_security_code_after_card_and_expiry_is_found():
    findings = list_findings(Scanner(Redaction()), "4111 1111 1111 1111 12/28 737")
    assert findings == [("card", "4111 1111 1111 1111"), ("cvv", "737")]


def test_account_beside_a_routing_number_is_found():
    findings = list_findings(Scanner(Redaction()), "sort code 20-45-77, account 63920184")
    assert findings == [("routing_number", "20-45-77"), ("bank_account", "63920184")]


@pytest.mark.parametrize(
    "text",
    [
        "account 63920184",
        "order 0412 778 301 has shipped",
        "started at 01-02-2024 1030",
        "id,phone,created\n2125550188,,1975-04-09",
        "passport 0.7.0",
        '{"name": "passport", "version": "0.7.0", "id": 8841207}',
        '{"note": "lost my passport", "number": "8841207"}',
        '"passport": "^0.7.0"',
        "BSN: 111222334",
        "routing 123456789 packets",
        "sin 0.841470984",
        "stubborn 2024-01-02",
        "birth_date = models.DateField(null=True)",
        "security code 404",
        "Office: 20240102",
        "offsets\n010 020 030 040\n",
        "Dana Reyes lives at 12 Alder Road and uses 198.51.100.7",
    ],
)
def test_text_has_no_finding_by_default(text):
    assert list_findings(Scanner(Redaction()), text) == []


@pytest.mark.parametrize(
    ("template", "kind", "value"),
    [
        ("Please refund {} today.", "person", "Dana Reyes"),
        ("Ask {} about it.", "person", "Ingrid van der Waal"),
        ("hi, my name is {} and i need help", "person", "tobias lindqvist"),
        ('{{"id": 7, "note": "Spoke to\\n{} today"}}', "person", "Tobias Lindqvist"),
        ('{{"name": "{}"}}', "person", "Kriszti\\u00e1n Nagy"),
        ("{{'last_name': '{}'}}", "person", "Brown"),
        ("<customer><name>{}</name></customer>", "person", "Dana Reyes"),
        ("Customer(id=7, name='{}')", "person", "Dana Reyes"),
        ("name={} plan=pro", "person", "Dana Reyes"),
        ("id,name,site\n1,{},https://example.org", "person", "Dana Reyes"),
        ("@support {} is waiting for a refund", "person", "Dana Reyes"),
        ('{{"id": 7}} was opened by {}', "person", "Tobias Lindqvist"),
        ("for {} please check the following:", "person", "Dana Reyes"),
        ("Filler text. " * 150 + "Then {} called.", "person", "Dana Reyes"),
        ("Who is this?\nCustomer: {}", "person", "deepak nair"),
        ("my name is {} and i cant log in", "person", "tanya brooks"),
        ("CUSTOMER NAME: {}", "person", "ROBERT J MCALLISTER"),
        ("thanks for the help\n- {}", "person", "raj"),
        ("Здравствуйте, меня зовут {}, спасибо", "person", "Ольга Смирнова"),
        ("Hola, soy {} y tengo una pregunta", "person", "María Quintero"),
        ("我叫{}，谢谢", "person", "王小明"),
        ("To: {};", "person", "Dana Reyes"),
        ('{{"name": "{}", "plan": {{\n', "person", "Dana Reyes"),
        ("Hi {},\n\nIt broke.", "person", "Felix"),
        ("Tack! Mvh {}", "person", "Björn Åkesson"),
        ("name's {}, booking ref 7", "person", "becky thornton"),
        ("{}", "address", "3310 SW 27TH AVE APT 904\nMIAMI FL 33133"),
        ("yo its {}, the driver never came", "person", "darnell washington"),
        ("the reservation is under {}, two nights from friday", "person", "gutierrez"),
        ("Sorry, pls tell {} the code changed", "person", "katherine"),
        ("Signed for by {} at 14:02", "person", "K NOWAK"),
        ("Many thanks\n{}\nAccounts Payable", "person", "Fenella Grant"),
        ("Morning {},\nIt broke.", "person", "Kit"),
        ("El pedido de {} debe ir a la tienda", "person", "Ximena Arriaga"),
        ('{{"signed_by": "{}"}}', "person", "Tendai"),
        ("i live at {} now", "address", "88 maple ave apt 3, newark nj 07112"),
        ("id;last_name\n7;{}", "person", "Hill"),
        ("It broke. We waited. {} called twice. Nothing came.", "person", "Ingrid"),
        ("ship it to {} pls", "address", "742 evergreen terrace, springfield, or 97477"),
        ("My address is {}.", "address", "3-14-2 Jingumae, Shibuya-ku, Tokyo 150-0001"),
        ("Billing address: {}", "address", "The Old Rectory, Little Snoring, Fakenham NR21 0HZ"),
        ("It is at {} now", "address", "ul. Marszałkowska 84/92 m. 17, 00-514 Warszawa"),
        ("地址：{}。", "address", "北京市朝阳区建国路88号"),
        ("id,street,total\n7,{},12\n1042,,13", "address", "88 Lexington Ave"),
        ("Send it to {}. Thanks for the help.", "address", "12 Alder Road, Apt 4, Portland, OR 97205"),
        ("It is at {} now", "address", "Friedhofstraße 33, 10115 Berlin"),
        ("{}\nPlease ring twice.", "address", "221B Baker Street\nLondon NW1 6XE"),
        ('{{"zip": "{}"}}', "address", "97205"),
        ("from {}:443", "ip", "198.51.100.7"),
        ("from [{}]", "ip", "2001:db8::8a2e:370:7334"),
    ],
    ids=lambda parameter: parameter[:30],
)
def test_entity_is_found(entity_scanner, template, kind, value):
    assert list_findings(entity_scanner, template.format(value)) == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "class Jenkins(Hudson):\n    def run(self):\n        return Gauss.solve(self.Newton)",
        "2027-01-02 10:00:01 INFO [main] o.a.k.Kafka: started id=7 on 127.0.0.1",
        '{"role": "user", "ip_address": "none set", "version": "1.2.3.4"}',
        '  596→\t\treturn fmt.Errorf("failed to get the session")',
        "    readonly pid: number;\n    first_name: str\nstruct msghdr",
        "i'm locked out and my name is not showing",
        "def create(\n    self,\n    name: str,\n    surname: str",
        "def run(self):\n    # Parens\n    self.delegate(\n        Integer,\n    )",
        "/*\n * Generated by Makefile from include/ssl.h.in\n */\n#ifndef SSL_H\n#include <ssl.h>",
        "Dear Sir or Madam,",
        "Hi Team,\nThank you,\nAcme Support",
        "sorry typo, please send my mum a new card in march",
        '{"from": "London", "owner": "billing", "agent": "curl"}',
        'SET_COOKIE: Final[istr] = istr("Set-Cookie")',
        "You are Claude, a helpful assistant.",
        "We fixed 3 bugs in 2 days. Chrome/120.0.0.0 works.",
    ],
)
def test_code_and_logs_have_no_entity(entity_scanner, text):
    assert list_findings(entity_scanner, text) == []


def test_name_is_extended_over_a_preceding_rare_word(entity_scanner):
    text = "Merci de renvoyer le colis à Thibault Lefèvre, 5 bis, boulevard Voltaire, 75011 Paris. Tél : 07.81.22.40.19"
    assert list_findings(entity_scanner, text)[0] == ("person", "Thibault Lefèvre")


@pytest.mark.parametrize(
    ("question", "answer", "values"),
    [
        ("May I have your first name?", "sure, it's wanjiru", ["wanjiru"]),
        ("May I have your first name?", "why do you ask", []),
        ("What is the delivery address?", "4 the green, tring hp23 5ab", ["4 the green, tring hp23 5ab"]),
        ("And your postcode?", "HP23 5AB", ["HP23 5AB"]),
    ],
)
def test_entity_that_answers_a_question_is_found(entity_scanner, question, answer, values):
    findings = find_answers(entity_scanner, answer, list_requested_labels(question))
    assert [answer[finding.start : finding.end] for finding in findings] == values


def test_first_name_alone_has_its_placeholder_from_the_full_name(entity_scanner):
    inputs = [MaskInput("Please refund Dana Reyes."), MaskInput(json.dumps({"path": "/x?q=Dana"}), is_json=True)]
    result = Masker(entity_scanner, b"key", KnownValues()).mask_texts(inputs, masked_values=[])
    first_name, last_name = (edit.text for edit in result.edits[0])
    assert result.values == {first_name: "Dana", last_name: "Reyes"}
    assert json.loads(apply_edits(inputs[1].text, result.edits[1])) == {"path": f"/x?q={first_name}"}


def test_missing_model_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot load `redaction\.person_model`"):
        Scanner(Redaction(entities=("person",), person_model=str(tmp_path)))


@pytest.mark.parametrize("space", ["\xa0", "\u202f"])
@pytest.mark.parametrize(
    ("kind", "number"),
    [("card", "4111 1111 1111 1111"), ("iban", "DE89 3704 0044 0532 0130 00"), ("phone", "+44 20 7946 0958")],
)
def test_number_with_no_break_spaces_is_found(kind, number, space):
    value = number.replace(" ", space)
    assert list_findings(Scanner(Redaction()), f"Use {value} today.") == [(kind, value)]


@pytest.mark.parametrize("label", ["passport", "password"])
@pytest.mark.parametrize(
    "template",
    [
        'id,note,{}\n1,"late\n\nsecond ""line""\nthird",{}\n2,ok,{}\n',
        'id;note;{}\r\n1;"late\r\nagain\r\nnow";{}\r\n2;"ok";{}\r\n',
        'id,note,{}\n1,"unclosed,{}\n2,"ok",{}\n',
        "id\t{}\tnote\n1\t{}\n2\n3\n4\t{}\nThanks\n",
    ],
)
def test_table_continues_after_multiline_cells_and_shortened_rows(template, label):
    values = ["NK4000001", "NK4000002"]
    text = template.format(label, *values)
    assert [value for _, value in list_findings(Scanner(Redaction()), text)] == values


@pytest.mark.parametrize("spelling", ["Ingrid_Halvorsen", "halvorsen_ingrid", "IngridHalvorsen"])
def test_masked_name_is_found_in_a_file_name(spelling):
    text = f"{spelling}.pdf" if "_" not in spelling else f"passport_{spelling}_2.pdf"
    occurrences = MaskedValues({"Ingrid Halvorsen": "person"}).find_occurrences(text)
    assert [text[match.start : match.end] for _, match in occurrences] == [spelling]
