import pytest

from attendant.service.tasks.translation.chat_reply import find_translation


@pytest.mark.parametrize(
    ("source", "reply", "expected"),
    [
        ("Hello.", 'Hallo."', "Hallo."),
        ("Hello.", "Hallo.", "Hallo."),
        ("Hello.", "Hallo.“", "Hallo."),
        ("Hello.", 'Hallo".', "Hallo."),
        ("Hello", 'Hallo".', "Hallo"),
        ("Hello.", 'Hallo." (This is a "greeting".)', "Hallo."),
        ("Hello.", 'Hallo."\n\nNote: it is informal.', "Hallo."),
        ("Press OK now.", 'Drücke "OK" jetzt."', 'Drücke "OK" jetzt.'),
        ("Press OK now.", 'Drücke „OK“ jetzt."', "Drücke „OK“ jetzt."),
        ("Press OK now.", 'Cliquez sur « OK » ici."', "Cliquez sur « OK » ici."),
        ("Press OK", 'Drücke "OK""', 'Drücke "OK"'),
        ("Press OK", 'Drücke "OK"', 'Drücke "OK"'),
        ("Jaws is a film.", 'Jaws" ist ein Film."', '"Jaws" ist ein Film.'),
        ("Hello.", 'Hallo." That is the German for it.', "Hallo."),
        ("Hi there\nGo", 'Hallo. Du da.\nGeh"', "Hallo. Du da.\nGeh"),
        ("He said go, and left.", '他说“走。” 然后走了。"', "他说“走。” 然后走了。"),
        ("The army came.", 'צה"ל הגיע."', 'צה"ל הגיע.'),
        ("Hello. Go on.", 'Hallo.\nWeiter."\nThat is all.', "Hallo.\nWeiter."),
    ],
)
def test_an_opened_quotation_is_read_to_its_end(source, reply, expected):
    assert find_translation(reply, source, "en", "German", is_open=True)[0] == expected


@pytest.mark.parametrize(
    ("source", "reply", "expected"),
    [
        ("Hello.", 'Sure! Here is the translation:\n\n"Hallo."\n\nAnything else?', "Hallo."),
        ("Hello.", "German: Hallo.", "Hallo."),
        ("Hello.", " **Hallo.**", "Hallo."),
        ("Hello.", "Hallo. (informal)", "Hallo."),
        ("Hello. (Bye)", "Hallo. (Tschüss)", "Hallo. (Tschüss)"),
        ("Translation: done", "Translation: fertig", "Translation: fertig"),
        ("Do this:", "Tu das:\nA note.", "Tu das:"),
        ('"Hello."', " „Hallo.“", "„Hallo.“"),
        ('He said "no" twice.', '"Er sagte zweimal "nein"."', 'Er sagte zweimal "nein".'),
        ("Jaws is a film.", '"Jaws" ist ein Film.', '"Jaws" ist ein Film.'),
        ("Hello.", "", ""),
    ],
)
def test_only_what_the_source_lacks_is_taken_off(source, reply, expected):
    assert find_translation(reply, source, "en", "German", is_open=False)[0] == expected
